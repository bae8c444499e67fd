// Which tokens may come next, if a reply is to be a sentence of a grammar.
//
// A grammar is built from terms (grammar/term.h, grammar/schema.h). It learns as it is used, so it belongs to
// one thread at a time. A place in it is a small value: to look ahead, or to go back, keep a copy.
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "text/tokenizer.h"

// A vocabulary, arranged for making masks. Any number of threads and grammars may share one.
typedef struct TokenIndex TokenIndex;

// For masks of `width` tokens. Borrows the tokenizer. The arranging waits for the first grammar.
TokenIndex *token_index_create(const Tokenizer *tokenizer, int width, Error *error);

// Takes NULL.
void token_index_free(TokenIndex *index);

typedef struct Grammar Grammar;

typedef struct GrammarState {
    int32_t term;    // what may still follow; 0 if the text has left the grammar
    uint8_t held[3]; // the start of a character
    uint8_t held_count;
} GrammarState;

// A grammar of no sentences yet, which borrows the index. The caller owns the result of either.
Grammar *grammar_create(TokenIndex *index, Error *error);
Grammar *grammar_copy(const Grammar *grammar, Error *error);

// Takes NULL.
void grammar_free(Grammar *grammar);

// States are valid in the grammar that gave them, and in copies made later.
GrammarState grammar_start(const Grammar *grammar);
GrammarState grammar_advance(Grammar *grammar, GrammarState state, int32_t token);

// Sets bit t % 32 of word t / 32 for each token t after which a sentence can still be completed, and for the
// end tokens if one is complete. Clears the others.
void grammar_mask(Grammar *grammar, GrammarState state, uint32_t *mask);

// False once a limit was met or memory ran out. From then on every mask is empty.
bool grammar_check(const Grammar *grammar, Error *error);
