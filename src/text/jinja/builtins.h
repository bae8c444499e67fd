// What templates can call: global functions, methods, filters and tests.
#pragma once

#include "text/jinja/operators.h"

typedef struct Call {
    Value self; // a method's owner, or the input of a filter or a test
    List positional;
    Dict named;
    int variant; // from the Builtin
} Call;

typedef Value BuiltinFunction(Work *work, const Call *call);

// Tables of these end in a zeroed one.
struct Builtin {
    const char *name;
    BuiltinFunction *run;
    int variant; // tells apart the builtins that share a function
};

extern const Builtin STRING_METHODS[];
extern const Builtin SEQUENCE_FILTERS[];

// NULL if the table lacks the name.
const Builtin *builtin_find(const Builtin *table, String name);
Value builtin_run(Work *work, const Builtin *builtin, const Call *call);

// The argument at `index`, or else the one called `name`, or else `fallback`.
Value call_argument(const Call *call, size_t index, const char *name, Value fallback);

// Whether that argument is given and true.
bool call_flag(const Call *call, size_t index, const char *name);

// Undefined if no global function has the name.
Value function_find(String name);

// Leaves `*method` alone and returns false if `owner` has no such method.
bool method_find(Work *work, Value owner, String name, Value *method);

Value filter_apply(Work *work, String name, const Call *call);
Value test_apply(Work *work, String name, const Call *call);

typedef enum LetterCase {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITALIZED,
    CASE_TITLE,       // Python's: a word begins after anything but a letter
    CASE_JINJA_TITLE, // the filter's: a word begins after a space, a hyphen or an opening bracket
} LetterCase;

String string_change_case(Work *work, String string, LetterCase letter_case);
List string_lines(Work *work, String string, bool keep_ends);

Value list_join(Work *work, List items, String separator);

// A stable sort of `items`, each by the key at its own index.
List list_sorted(Work *work, List items, List keys, bool reverse);
