// The log-probabilities of a reply's tokens, in the three shapes that OpenAI's APIs give them.
#pragma once

#include "server/dialect.h"

// The tokens [first, end) of one choice.
typedef struct TokenRun {
    int choice;
    int first;
    int end;
} TokenRun;

// Those that a stream has not been given yet. They count as given from then on.
TokenRun logprobs_take_unsent(const Answer *answer, int choice);

// For Chat Completions and Responses: an array of tokens, each with its bytes and its alternatives.
void logprobs_write_list(const Answer *answer, TokenRun run, const char *key, Buffer *out);

// For Completions: an object of four arrays.
void logprobs_write_columns(const Answer *answer, TokenRun run, const char *key, Buffer *out);
