// What is asked of an embedding model or a reranker: texts, made into passages with the marks that the model
// was trained on. Any thread may build one.
#pragma once

#include <stdatomic.h>
#include <sys/queue.h>

#include "engine/engine.h"
#include "models/encoders/encoder.h"

enum {
    READING_MAX_PASSAGES = 2048,
    READING_MAX_TOKENS = 1 << 20,
};

// A zeroed Reading is empty. Once it is submitted it must stay in place, untouched but for `cancelled`, until
// `done` has been called.
typedef struct Reading {
    bool truncates;    // a passage that is too long is cut, and not refused with ERROR_TOO_LONG
    Passage *passages; // owned, and so is what each points to
    int count;
    int token_count;

    atomic_bool cancelled;       // any thread may set it
    void (*done)(void *context); // called once, on the embedder's thread; it must not wait
    void *context;
    Error error; // by then: ERROR_NONE if every passage has its result

    // The reranker's query, and what follows each document.
    TokenList opening;
    TokenList closing;

    // The embedder's.
    int next;  // passage
    int start; // tokens of it that were read
    TAILQ_ENTRY(Reading) queue;
} Reading;

// For an embedding model. Tokens are taken as they are, without the marks that a text gets.
bool reading_add_text(Reading *reading, const Engine *engine, const char *text, size_t length, Error *error);
bool reading_add_tokens(Reading *reading, const Engine *engine, const TokenList *tokens, Error *error);

// For a reranker: the query once, and then the documents. `instruction` may be NULL, and only Qwen3 takes
// one.
bool reading_set_query(Reading *reading, const Engine *engine, const char *instruction, const char *text,
                       size_t length, Error *error);
bool reading_add_document(Reading *reading, const Engine *engine, const char *text, size_t length,
                          Error *error);

void reading_free(Reading *reading);
