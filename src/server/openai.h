// What OpenAI's APIs have in common.
#pragma once

#include "server/logprobs.h"

// The fields that chat and raw completions share: sampling, limits, stops and streaming.
bool openai_read_settings(const ServedModel *model, const Json *body, Order *order, Error *error);

// Messages, tools and thinking, as Chat Completions spells them. Renders the prompt.
bool openai_read_conversation(const ServedModel *model, Json *body, Order *order, Error *error);

// Where the replies of the two differ.
typedef struct CompletionForm {
    const char *id_prefix;
    const char *whole_object;
    const char *chunk_object;
    // The members of a choice that hold its whole reply, and those of a chunk's choice that add nothing.
    void (*write_reply)(const Answer *answer, int choice, Buffer *out);
    void (*write_nothing)(Buffer *out);
    void (*write_logprobs)(const Answer *answer, TokenRun run, const char *key, Buffer *out);
} CompletionForm;

void openai_write_whole(const Answer *answer, const CompletionForm *form, Buffer *out);

// One string of all the blocks of a kind.
void openai_write_blocks(const Reply *reply, BlockKind kind, const char *key, Buffer *out);

// A chunk of one choice. Between the two go that choice's own members. It gets the log-probabilities of
// all tokens since the last.
void openai_open_chunk(const Answer *answer, const CompletionForm *form, int choice, Buffer *out);
void openai_close_chunk(const Answer *answer, const CompletionForm *form, int choice, Buffer *out);

void openai_write_beat(const Answer *answer, const CompletionForm *form, Buffer *out);

// Each choice's finish reason, the usage if it was asked for, and [DONE]. The last chunk has the timings.
void openai_write_end(const Answer *answer, const CompletionForm *form, Buffer *out);

void openai_write_refusal(const Refusal *refusal, Buffer *out);
void openai_write_break(const Answer *answer, const Refusal *refusal, Buffer *out);
