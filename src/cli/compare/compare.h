// `dunlin bench URL...`: running servers side by side, as their clients see them. Any OpenAI-compatible one
// will do.
#pragma once

#include "cli/flags.h"

enum {
    MOST_ROUNDS = 100
};

// The strings are borrowed from the command line.
typedef struct CompareOptions {
    const char *key;      // of the first server
    const char *peer_key; // of the others
    const char *prompts;
    const char *quality;
    const char *output;
    int max_tokens;
} CompareOptions;

extern const Flag compare_flags[];

// Whether an operand is [NAME=]URL[#MODEL], and so no model.
bool compare_names_server(const char *word);

bool compare_run(const CompareOptions *options, Operands *servers, int rounds, bool as_json, Error *error);
