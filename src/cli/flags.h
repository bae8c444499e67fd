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
FlagReader flag_read_context;          // the same, but 1M is 1,000,000, as model cards mean it
FlagReader flag_read_optional_integer; // OptionalNumber
FlagReader flag_read_optional_real;    // OptionalNumber

// For readers of enums: the place of `text` in the flag's value name, which reads "one|two|three".
bool flag_choose(const Flag *flag, const char *text, int *index, Error *error);

typedef struct FlagGroup {
    const char *title;
    const Flag *flags; // ends with a zeroed entry
    size_t offset;     // of the group's struct, within the verb's options
} FlagGroup;

// The flag of that name in `groups`, which ends with a zeroed entry; or NULL. The name is `size` bytes long.
const Flag *flags_find(const FlagGroup *groups, const char *name, size_t size);

// The name of the flag that `name` is a slip for, or NULL.
const char *flags_suggest(const FlagGroup *groups, const char *name);

// The group whose table holds this very flag, or NULL.
const FlagGroup *flags_group_of(const FlagGroup *groups, const Flag *flag);

typedef struct GivenFlag {
    const Flag *flag;
    const char *text; // borrowed; NULL for a switch
    bool from_settings;
} GivenFlag;

enum {
    FLAG_LIST_CAPACITY = 256
};

typedef struct FlagList {
    GivenFlag items[FLAG_LIST_CAPACITY];
    int count;
} FlagList;

// Reads a flag of `groups` into `options`, and notes it in `list`.
bool flags_give(const FlagGroup *groups, GivenFlag given, void *options, FlagList *list, Error *error);

// The last of that name, or NULL.
const GivenFlag *flag_list_find(const FlagList *list, const char *name);

// The words that are not flags, in order, and what else a verb may want to know of its command line.
typedef struct Operands {
    char **words; // borrowed from the command line
    int count;
    int literal_count; // so many of them, at the end, came after a "--"
    bool wants_help;
    FlagList given;            // by the settings file, and then by the command line
    const char *default_model; // the settings file's, or NULL
} Operands;

// Fills the zeroed `options` from the flags' initial values, then from those of `settings` that the groups
// have, and then from `words`, which it reorders. Takes "--name value" and "--name=value" before a "--".
bool flags_parse(const FlagGroup *groups, const FlagList *settings, char **words, int count, void *options,
                 Operands *operands, Error *error);

// Removes the first operand and returns it, or NULL if none is left.
const char *operands_take(Operands *operands);

// An error if any operand is left.
bool operands_end(const Operands *operands, Error *error);
