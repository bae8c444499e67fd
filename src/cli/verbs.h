// The verbs of the command line. Each is one file, one line here and one line in main.c's table.
#pragma once

#include "cli/flags.h"

typedef struct Verb {
    const char *name;
    const char *alias;    // or NULL
    const char *operands; // for help: "MODEL [PROMPT]"
    const char *summary;
    const char *examples;    // indented lines, each ending in a newline; or NULL
    const FlagGroup *groups; // ends with a zeroed entry
    size_t options_size;     // of the struct that the groups fill

    // `options` is borrowed. On failure, the caller prints the error and exits with status 1.
    bool (*run)(void *options, Operands *operands, Error *error);
} Verb;

extern const Verb run_verb;
extern const Verb serve_verb;
extern const Verb launch_verb;
extern const Verb ps_verb;
extern const Verb logs_verb;
extern const Verb stop_verb;
extern const Verb pull_verb;
extern const Verb ls_verb;
extern const Verb rm_verb;
extern const Verb inspect_verb;
extern const Verb bench_verb;
extern const Verb cache_verb;
extern const Verb doctor_verb;
extern const Verb completions_verb;

// Ends with NULL.
extern const Verb *const verbs[];

// By its name or its alias. NULL if there is none.
const Verb *verb_find(const char *name);
