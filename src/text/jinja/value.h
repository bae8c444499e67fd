// The values that templates handle. They behave as Python's do, and live as long as the Work that made them.
#pragma once

#include "base/json.h"
#include "text/jinja/strings.h"

typedef enum ValueKind {
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOLEAN,
    VALUE_INTEGER,
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_GENERATOR, // what map, select and the like give: a list that is true even when empty
    VALUE_DICT,
    VALUE_NAMESPACE, // the one thing that can be changed
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_FUNCTION,
} ValueKind;

typedef struct Value Value;
typedef struct Entry Entry;
typedef struct Macro Macro;
typedef struct Builtin Builtin;

// Zeroed lists and dicts are empty. Only their maker appends to them.
typedef struct List {
    Value *items;
    size_t count;
    size_t capacity;
} List;

typedef struct Dict {
    Entry *entries; // in the order of insertion
    size_t count;
    size_t capacity;
} Dict;

typedef struct Loop {
    List items;
    size_t index;
} Loop;

// A zeroed Value is undefined.
struct Value {
    ValueKind kind;
    bool is_markup; // a string that went through `safe`, and escapes whatever is added to it with +
    union {
        String string;   // for an undefined value, the name that was missing
        int64_t integer; // and booleans
        struct {
            double real;
            uint64_t exact; // not 0 for a JSON integer above INT64_MAX, which prints as this
        };
        List list;
        Dict dict;
        Dict *attributes; // of a namespace
        const Loop *loop;
        const Macro *macro;
        struct {
            const Builtin *builtin;
            const Value *self; // NULL unless it is a method
        };
    };
};

struct Entry {
    Value key;
    Value value;
};

#define UNDEFINED ((Value){.kind = VALUE_UNDEFINED})
#define NONE ((Value){.kind = VALUE_NONE})

static inline Value value_boolean(bool truth) {
    return (Value){.kind = VALUE_BOOLEAN, .integer = truth};
}

static inline Value value_integer(int64_t integer) {
    return (Value){.kind = VALUE_INTEGER, .integer = integer};
}

static inline Value value_float(double real) {
    return (Value){.kind = VALUE_FLOAT, .real = real};
}

static inline Value value_string(String string) {
    return (Value){.kind = VALUE_STRING, .string = string};
}

static inline Value value_text(const char *text) {
    return value_string(string_of(text));
}

static inline Value value_list(ValueKind kind, List list) {
    return (Value){.kind = kind, .list = list};
}

static inline Value value_dict(Dict dict) {
    return (Value){.kind = VALUE_DICT, .dict = dict};
}

static inline bool value_is_whole(Value value) {
    return value.kind == VALUE_BOOLEAN || value.kind == VALUE_INTEGER;
}

static inline bool value_is_number(Value value) {
    return value_is_whole(value) || value.kind == VALUE_FLOAT;
}

static inline bool value_is_array(Value value) {
    return value.kind == VALUE_LIST || value.kind == VALUE_TUPLE;
}

static inline double value_real(Value number) {
    return number.kind == VALUE_FLOAT ? number.real : (double)number.integer;
}

// Borrows the JSON's text. Strings and keys are foreign, unless value_trust marked them.
Value value_from_json(Work *work, const Json *json);
void value_trust(Json *string);

// Fails, saying that `value` is not the `expected` thing, or naming it if it is undefined.
Value value_refuse(Work *work, Value value, const char *expected);

// Each fails on any other kind of value.
String value_as_string(Work *work, Value value);
int64_t value_as_integer(Work *work, Value value);

// What a loop over `value` visits.
List value_items(Work *work, Value value);

size_t value_length(Work *work, Value value);
bool value_is_true(Value value);
bool value_equals(Work *work, Value left, Value right);

// Negative, 0 or positive. Fails if the two have no order.
int value_compare(Work *work, Value left, Value right);

void list_push(Work *work, List *list, Value item);
void list_push_all(Work *work, List *list, List items);

// NULL if the key is absent.
Value *dict_find(Work *work, Dict dict, Value key);
void dict_set(Work *work, Dict *dict, Value key, Value value);

// A (key, value) tuple for each entry.
List dict_pairs(Work *work, Dict dict);
