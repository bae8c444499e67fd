// The inside of the schema compiler. Private to this folder.
//
// What it compiles is not one schema but all the schemas that a value must satisfy at once. `allOf` and
// `$ref` add to that set, and `anyOf` splits it, so that the other keywords never meet them.
#pragma once

#include "text/grammar/schema.h"

enum {
    SCHEMA_MAX_PARTS = 32,
    SCHEMA_MAX_DEPTH = 64,
    SCHEMA_MAX_SETS = 20000,
};

typedef struct Parts {
    const Json *schemas[SCHEMA_MAX_PARTS]; // objects, each once
    uint8_t done[SCHEMA_MAX_PARTS];        // a bit for each kind of choice that has been made in a schema
    int count;
    bool impossible;
} Parts;

typedef enum Spelling {
    SPELL_JSON,
    SPELL_OBJECT,     // objects only
    SPELL_PARAMETERS, // likewise, in the form of SCHEMA_PARAMETERS
    SPELL_BARE,       // strings only, without quotes or escapes
    SPELL_NO_STRING,
} Spelling;

typedef struct Compiler {
    Grammar *grammar;
    const Json *root;
    Json *known; // the term of each set of parts that has been met
    Term gap;
    bool marked;                        // strings and keys are written as in SCHEMA_MARKED
    const char *path[SCHEMA_MAX_DEPTH]; // names of properties, for refusals
    int path_length;
    int depth;
    bool failed;
    Error *error;
} Compiler;

// Keeps the first refusal only. Gives TERM_NEVER.
Term compiler_refuse(Compiler *compiler, const char *keyword, const char *reason);

// A keyword's value, or NULL if it is absent. One of another type is refused; an integer passes as a double.
Json *compiler_keyword(Compiler *compiler, const Json *schema, const char *keyword, json_type type);

// The tightest bounds that the parts set with two keywords such as minItems and maxItems.
void compiler_counts(Compiler *compiler, const Parts *parts, const char *low, const char *high,
                     int32_t *fewest, int32_t *most);

// Adds a schema, the value of `keyword`, and all that it brings along. NULL adds nothing.
void parts_add(Compiler *compiler, Parts *parts, const char *keyword, const Json *schema);

Term compile_parts(Compiler *compiler, const Parts *parts, Spelling spelling);

// The ways to write a string, or a key, whose contents are in `contents`.
Term spell_string(Compiler *compiler, Term contents);
Term spell_key(Compiler *compiler, Term contents);

// The values of one type that satisfy the parts' own keywords.
Term compile_text(Compiler *compiler, const Parts *parts);
Term compile_number(Compiler *compiler, const Parts *parts, bool whole);
Term compile_array(Compiler *compiler, const Parts *parts);
Term compile_object(Compiler *compiler, const Parts *parts, bool as_parameters);

// The ways to write one value.
Term compile_constant(Compiler *compiler, Json *value);
