// The command line as data. A verb lists its flags in tables; parsing, defaults and help all come from them.
#pragma once

#include <stddef.h>
#include <stdio.h>

#include "base/error.h"

typedef struct Flag Flag;

// Stores `text` in `target`, whose type is the reader's own. The caller adds the flag's name to an error.
typedef bool FlagReader(const Flag *flag, const char *text, void *target, Error *error);

struct Flag {
    const char *name;       // with its dashes
    const char *value_name; // what help calls the value; NULL for a switch
    const char *help;
    FlagReader *read;
    size_t offset;       // of the target, within its group's struct
    const char *initial; // read before the command line is; without one, the target starts as zero
    double minimum;      // for numbers and sizes; no bounds if both are 0
    double maximum;
};

// A number whose absence matters.
typedef struct OptionalNumber {
    bool given;
    double value;
} OptionalNumber;

FlagReader flag_read_switch;           // bool
FlagReader flag_read_text;             // const char *, borrowed from the command line
FlagReader flag_read_int;              // int
FlagReader flag_read_size;             // size_t, from 4096, 100K, 1.5M, 28G or 1T, in powers of 1,024
FlagReader flag_read_optional_integer; // OptionalNumber
FlagReader flag_read_optional_real;    // OptionalNumber

// For readers of enums: the place of `text` in the flag's value name, which reads "one|two|three".
bool flag_choose(const Flag *flag, const char *text, int *index, Error *error);

typedef struct FlagGroup {
    const char *title;
    const Flag *flags; // ends with a zeroed entry
    size_t offset;     // of the group's struct, within the verb's options
} FlagGroup;

// The words that are not flags, in order.
typedef struct Operands {
    char **words; // borrowed from the command line
    int count;
    bool wants_help;
} Operands;

// Fills the zeroed `options` from `words`, which it reorders. `groups` ends with a zeroed entry.
// Takes "--name value" and "--name=value" anywhere before a "--".
bool flags_parse(const FlagGroup *groups, char **words, int count, void *options, Operands *operands,
                 Error *error);

void flags_print_help(const FlagGroup *groups, FILE *stream);

// Removes the first operand and returns it, or NULL if none is left.
const char *operands_take(Operands *operands);

// An error if any operand is left.
bool operands_end(const Operands *operands, Error *error);
