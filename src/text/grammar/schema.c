// References, choices and types.
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "text/grammar/compiler.h"
#include "text/grammar/store.h"

enum {
    MAX_REFERENCE = 512
};

// An integer is also a number, so "number" is both of the last two.
typedef enum Types {
    TYPE_NULL = 1,
    TYPE_BOOLEAN = 2,
    TYPE_STRING = 4,
    TYPE_ARRAY = 8,
    TYPE_OBJECT = 16,
    TYPE_INTEGER = 32,
    TYPE_FRACTION = 64,
    TYPE_ANY = 127,
} Types;

Term term_gap(Grammar *grammar) {
    Term space = term_text(grammar, " ");
    Term line_end =
        term_then(grammar, term_optional(grammar, term_text(grammar, "\r")), term_text(grammar, "\n"));
    Term indent = term_repeat(grammar, term_either(grammar, space, term_text(grammar, "\t")), 0, 64);
    return term_either(grammar, term_optional(grammar, space),
                       term_then(grammar, term_repeat(grammar, line_end, 1, 2), indent));
}

// ---- Keywords ----

Term compiler_refuse(Compiler *compiler, const char *keyword, const char *reason) {
    if (!compiler->failed) {
        Buffer path = {0};
        for (int i = 0; i < compiler->path_length; i++) {
            buffer_printf(&path, "%s%.60s", i > 0 ? "." : "", compiler->path[i]);
        }
        error_write(compiler->error, ERROR_UNSUPPORTED, "'%s'%s%.200s%s cannot be enforced: %s", keyword,
                    path.length > 0 ? " of the property '" : "", buffer_text(&path),
                    path.length > 0 ? "'" : "", reason);
        buffer_free(&path);
    }
    compiler->failed = true;
    return TERM_NEVER;
}

Json *compiler_keyword(Compiler *compiler, const Json *schema, const char *keyword, json_type type) {
    Json *value = json_member(schema, keyword);
    if (value == NULL || json_object_is_type(value, type) ||
        (type == json_type_double && json_is_number(value))) {
        return value;
    }
    compiler_refuse(compiler, keyword, "its value is of the wrong type");
    return NULL;
}

static int32_t read_count(Compiler *compiler, const Json *schema, const char *keyword, int32_t absent) {
    const Json *value = compiler_keyword(compiler, schema, keyword, json_type_double);
    double count = value != NULL ? json_object_get_double(value) : absent;
    if (count < 0 || count != floor(count)) {
        compiler_refuse(compiler, keyword, "it is not a count");
    }
    return (int32_t)fmin(fmax(count, 0), UNBOUNDED);
}

void compiler_counts(Compiler *compiler, const Parts *parts, const char *low, const char *high,
                     int32_t *fewest, int32_t *most) {
    *fewest = 0;
    *most = UNBOUNDED;
    for (int i = 0; i < parts->count; i++) {
        *fewest = max_int(*fewest, read_count(compiler, parts->schemas[i], low, 0));
        *most = min_int(*most, read_count(compiler, parts->schemas[i], high, UNBOUNDED));
    }
}

// A keyword that no draft defines asks for nothing, and is passed over.
static void refuse_unenforced(Compiler *compiler, const Json *schema) {
    static const char *const UNENFORCED[] = {
        "not",
        "if",
        "contains",
        "patternProperties",
        "dependencies",
        "dependentRequired",
        "dependentSchemas",
        "unevaluatedItems",
        "unevaluatedProperties",
        "$dynamicRef",
        "$recursiveRef",
    };
    for (size_t i = 0; i < COUNT_OF(UNENFORCED); i++) {
        if (json_member(schema, UNENFORCED[i]) != NULL) {
            compiler_refuse(compiler, UNENFORCED[i], "it is not supported");
        }
    }
    if (schema != compiler->root && json_member(schema, "$ref") != NULL &&
        json_member(schema, "$id") != NULL) {
        compiler_refuse(compiler, "$id", "references are read from the root only");
    }
}

// ---- Sets of schemas ----

static const Json *follow_reference(Compiler *compiler, const char *reference) {
    char pointer[MAX_REFERENCE];
    size_t length = 0;
    const char *at = reference + (reference[0] == '#');
    while (*at != '\0' && length + 1 < sizeof pointer) {
        bool escaped = at[0] == '%' && strspn(at + 1, "0123456789abcdefABCDEF") >= 2;
        pointer[length++] = (char)(escaped ? strtol((char[]){at[1], at[2], '\0'}, NULL, 16) : at[0]);
        at += escaped ? 3 : 1;
    }
    pointer[length] = '\0';
    Json *target = NULL;
    if (reference[0] != '#' || *at != '\0' ||
        json_pointer_get((Json *)compiler->root, pointer, &target) != 0 || target == NULL) {
        compiler_refuse(compiler, "$ref", "it does not point into this schema");
    }
    return target;
}

void parts_add(Compiler *compiler, Parts *parts, const char *keyword, const Json *schema) {
    if (schema == NULL || json_object_is_type(schema, json_type_boolean)) {
        parts->impossible |= schema != NULL && !json_object_get_boolean(schema);
        return;
    }
    for (int i = 0; i < parts->count; i++) {
        if (parts->schemas[i] == schema) {
            return;
        }
    }
    if (!json_object_is_type(schema, json_type_object) || parts->count == SCHEMA_MAX_PARTS) {
        compiler_refuse(compiler, keyword,
                        parts->count == SCHEMA_MAX_PARTS ? "more than 32 schemas apply to one value"
                                                         : "it holds no schema");
        return;
    }
    parts->schemas[parts->count++] = schema;
    refuse_unenforced(compiler, schema);
    Json *reference = compiler_keyword(compiler, schema, "$ref", json_type_string);
    if (reference != NULL) {
        parts_add(compiler, parts, "$ref", follow_reference(compiler, json_object_get_string(reference)));
    }
    const Json *all = compiler_keyword(compiler, schema, "allOf", json_type_array);
    for (size_t i = 0; i < json_length(all) && grammar_spend(compiler->grammar, 1); i++) {
        parts_add(compiler, parts, "allOf", json_object_array_get_idx(all, i));
    }
}

// ---- Types and constants ----

static unsigned type_named(Compiler *compiler, Json *name) {
    static const char *const NAMES[] = {"null", "boolean", "string", "array", "object", "integer", "number"};
    for (size_t i = 0; i < COUNT_OF(NAMES) && json_object_is_type(name, json_type_string); i++) {
        if (strcmp(json_object_get_string(name), NAMES[i]) == 0) {
            return 1U << i == TYPE_FRACTION ? TYPE_INTEGER | TYPE_FRACTION : 1U << i;
        }
    }
    compiler_refuse(compiler, "type", "it names none of JSON's types");
    return 0;
}

static unsigned allowed_types(Compiler *compiler, const Parts *parts, Spelling spelling) {
    static const unsigned SPELT[] = {
        [SPELL_JSON] = TYPE_ANY,
        [SPELL_OBJECT] = TYPE_OBJECT,
        [SPELL_PARAMETERS] = TYPE_OBJECT,
        [SPELL_BARE] = TYPE_STRING,
        [SPELL_NO_STRING] = TYPE_ANY - TYPE_STRING,
    };
    unsigned types = SPELT[spelling];
    for (int i = 0; i < parts->count; i++) {
        Json *named = json_member(parts->schemas[i], "type");
        unsigned own = named == NULL                                 ? TYPE_ANY
                       : json_object_is_type(named, json_type_array) ? 0
                                                                     : type_named(compiler, named);
        for (size_t j = 0; j < json_length(named) && grammar_spend(compiler->grammar, 1); j++) {
            own |= type_named(compiler, json_object_array_get_idx(named, j));
        }
        // OpenAPI's way to say it.
        types &= json_object_get_boolean(json_member(parts->schemas[i], "nullable")) ? own | TYPE_NULL : own;
    }
    return types;
}

static unsigned types_of(const Json *value) {
    static const unsigned TYPES[] = {
        [json_type_null] = TYPE_NULL,   [json_type_boolean] = TYPE_BOOLEAN, [json_type_string] = TYPE_STRING,
        [json_type_array] = TYPE_ARRAY, [json_type_object] = TYPE_OBJECT,
    };
    return json_is_number(value) ? TYPE_INTEGER | TYPE_FRACTION : TYPES[json_object_get_type(value)];
}

// What the parts' `type`, `enum` and `const` leave.
typedef struct Candidates {
    unsigned types;
    Term texts;  // the contents of strings
    Term others; // values of the other types
} Candidates;

// `given` is a `const`, or the list of an `enum`.
static void narrow(Compiler *compiler, Json *given, bool is_list, Candidates *left) {
    Grammar *grammar = compiler->grammar;
    unsigned found = 0;
    for (int wants_texts = 0; wants_texts <= 1; wants_texts++) {
        size_t mark = choice_open(grammar);
        for (size_t i = 0; i < (is_list ? json_length(given) : 1) && grammar_spend(grammar, 1); i++) {
            Json *value = is_list ? json_object_array_get_idx(given, i) : given;
            unsigned types = types_of(value) & left->types;
            found |= types;
            if (types == TYPE_STRING && wants_texts) {
                choice_push(grammar, term_bytes(grammar, json_object_get_string(value),
                                                (size_t)json_object_get_string_len(value)));
            } else if (types != TYPE_STRING && types != 0 && !wants_texts) {
                choice_push(grammar, compile_constant(compiler, value));
            }
        }
        Term *narrowed = wants_texts ? &left->texts : &left->others;
        *narrowed = term_both(grammar, *narrowed, choice_close(grammar, mark));
    }
    left->types = found;
}

static Candidates find_candidates(Compiler *compiler, const Parts *parts, Spelling spelling) {
    Candidates left = {allowed_types(compiler, parts, spelling), TERM_ANYTHING, TERM_ANYTHING};
    for (int i = 0; i < parts->count; i++) {
        Json *given = compiler_keyword(compiler, parts->schemas[i], "enum", json_type_array);
        if (given != NULL) {
            narrow(compiler, given, true, &left);
        }
        if (json_object_object_get_ex(parts->schemas[i], "const", &given)) {
            narrow(compiler, given, false, &left);
        }
    }
    if (spelling == SPELL_PARAMETERS && left.others != TERM_ANYTHING) {
        compiler_refuse(compiler, "enum", "it, or 'const', stands for all of a call's arguments");
    }
    return left;
}

static Term compile_types(Compiler *compiler, const Parts *parts, Spelling spelling) {
    Grammar *grammar = compiler->grammar;
    Candidates left = find_candidates(compiler, parts, spelling);
    unsigned types = left.types;
    Term text =
        types & TYPE_STRING ? term_both(grammar, left.texts, compile_text(compiler, parts)) : TERM_NEVER;
    size_t mark = choice_open(grammar);
    choice_push(grammar, types & TYPE_NULL ? term_text(grammar, "null") : TERM_NEVER);
    choice_push(grammar, types & TYPE_BOOLEAN ? term_text(grammar, "true") : TERM_NEVER);
    choice_push(grammar, types & TYPE_BOOLEAN ? term_text(grammar, "false") : TERM_NEVER);
    choice_push(grammar, types & TYPE_INTEGER ? compile_number(compiler, parts, !(types & TYPE_FRACTION))
                                              : TERM_NEVER);
    choice_push(grammar, types & TYPE_ARRAY ? compile_array(compiler, parts) : TERM_NEVER);
    choice_push(grammar, types & TYPE_OBJECT ? compile_object(compiler, parts, spelling == SPELL_PARAMETERS)
                                             : TERM_NEVER);
    Term others = term_both(grammar, left.others, choice_close(grammar, mark));
    return term_either(grammar, others, spelling == SPELL_BARE ? text : spell_string(compiler, text));
}

// ---- Choices ----

// `oneOf` is `anyOf` if no value can satisfy two of its branches.
static bool overlaps_earlier(Compiler *compiler, const Parts *parts, const Json *branches, size_t count,
                             Spelling spelling) {
    for (size_t i = 0; i < count && grammar_spend(compiler->grammar, 1); i++) {
        Parts both = *parts;
        parts_add(compiler, &both, "oneOf", json_object_array_get_idx(branches, i));
        if (compile_parts(compiler, &both, spelling) != TERM_NEVER) {
            return true;
        }
    }
    return false;
}

static Term compile_branches(Compiler *compiler, const Parts *parts, const char *keyword,
                             const Json *branches, Spelling spelling) {
    size_t mark = choice_open(compiler->grammar);
    for (size_t i = 0; i < json_length(branches) && !compiler->failed && grammar_spend(compiler->grammar, 1);
         i++) {
        Parts chosen = *parts;
        parts_add(compiler, &chosen, keyword, json_object_array_get_idx(branches, i));
        choice_push(compiler->grammar, compile_parts(compiler, &chosen, spelling));
        if (strcmp(keyword, "oneOf") == 0 && overlaps_earlier(compiler, &chosen, branches, i, spelling)) {
            compiler_refuse(compiler, keyword, "a value may satisfy two of its branches; use 'anyOf'");
        }
    }
    return choice_close(compiler->grammar, mark);
}

static Term compile_choices(Compiler *compiler, const Parts *parts, Spelling spelling) {
    static const char *const CHOICES[] = {"anyOf", "oneOf"};
    for (int i = 0; i < parts->count; i++) {
        for (size_t kind = 0; kind < COUNT_OF(CHOICES); kind++) {
            const Json *branches =
                compiler_keyword(compiler, parts->schemas[i], CHOICES[kind], json_type_array);
            if (branches != NULL && (parts->done[i] >> kind & 1) == 0) {
                Parts rest = *parts;
                rest.done[i] |= 1U << kind;
                return compile_branches(compiler, &rest, CHOICES[kind], branches, spelling);
            }
        }
    }
    return compile_types(compiler, parts, spelling);
}

// ---- Recursion ----

static void remember(Compiler *compiler, const char *key, Term term) {
    if (!json_adopt(compiler->known, key, json_object_new_int(term))) {
        grammar_fail(compiler->grammar, ERROR_MEMORY, "out of memory");
    }
}

// While a set is being compiled it is known as -1, until it turns out to hold itself and gets a rule.
static Term compile_once(Compiler *compiler, const Parts *parts, Spelling spelling, const char *key) {
    const Json *known = json_member(compiler->known, key);
    if (known != NULL) {
        Term term = json_object_get_int(known);
        if (term < 0) {
            term = rule_declare(compiler->grammar);
            remember(compiler, key, term);
        }
        return term;
    }
    if (compiler->depth == SCHEMA_MAX_DEPTH ||
        json_object_object_length(compiler->known) == SCHEMA_MAX_SETS) {
        return grammar_fail(compiler->grammar, ERROR_UNSUPPORTED,
                            compiler->depth == SCHEMA_MAX_DEPTH
                                ? "the schema nests more than 64 deep"
                                : "the schema has more than 20000 parts and combinations");
    }
    remember(compiler, key, -1);
    compiler->depth++;
    Term term = compile_choices(compiler, parts, spelling);
    compiler->depth--;
    Term rule = json_object_get_int(json_member(compiler->known, key));
    if (rule > 0) {
        rule_define(compiler->grammar, rule, term);
    }
    remember(compiler, key, term);
    return term;
}

Term compile_parts(Compiler *compiler, const Parts *parts, Spelling spelling) {
    if (parts->impossible || compiler->failed || !grammar_spend(compiler->grammar, 1 + parts->count)) {
        return TERM_NEVER;
    }
    Buffer key = {0};
    buffer_printf(&key, "%d", spelling);
    for (int i = 0; i < parts->count; i++) {
        buffer_printf(&key, " %p %d", (const void *)parts->schemas[i], parts->done[i]);
    }
    Term term = buffer_check(&key, &compiler->grammar->fault)
                    ? compile_once(compiler, parts, spelling, key.data)
                    : TERM_NEVER;
    buffer_free(&key);
    return term;
}

bool schema_compile(Grammar *grammar, const Json *schema, SchemaForm form, Term *term, Error *error) {
    static const Spelling SPELLINGS[] = {
        [SCHEMA_VALUE] = SPELL_JSON,
        [SCHEMA_OBJECT] = SPELL_OBJECT,
        [SCHEMA_PARAMETERS] = SPELL_PARAMETERS,
        [SCHEMA_MARKED] = SPELL_OBJECT,
    };
    Compiler compiler = {.grammar = grammar,
                         .root = schema,
                         .known = json_object_new_object(),
                         .gap = form == SCHEMA_MARKED ? TERM_EMPTY : term_gap(grammar),
                         .marked = form == SCHEMA_MARKED,
                         .error = error};
    if (compiler.known == NULL) {
        return error_out_of_memory(error);
    }
    Parts parts = {0};
    parts_add(&compiler, &parts, "schema", schema);
    *term = compile_parts(&compiler, &parts, SPELLINGS[form]);
    json_object_put(compiler.known);
    bool can_end = rules_can_end(grammar);
    if (compiler.failed || !grammar_check(grammar, error)) {
        return false;
    }
    if (!can_end) {
        return error_set(error, ERROR_INVALID,
                         "'$ref' cannot be enforced: it leads to a recursion without an end");
    }
    return *term != TERM_NEVER || error_set(error, ERROR_INVALID, "no %s satisfies the schema",
                                            form == SCHEMA_VALUE ? "value" : "object");
}
