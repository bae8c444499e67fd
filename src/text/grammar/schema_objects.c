// Objects, as JSON and as the parameters of a call in Qwen3.5's form.
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "text/grammar/compiler.h"
#include "text/grammar/store.h"

enum {
    LONGEST_PARAMETER_NAME = 64
};

// The names that `properties` and `required` give.
typedef struct Names {
    const char *texts[SHAPE_MAX_MEMBERS];
    ShapeMember members[SHAPE_MAX_MEMBERS];
    int count;
} Names;

static void add_name(Compiler *compiler, Names *names, const char *text, bool required) {
    int place = 0;
    while (place < names->count && strcmp(names->texts[place], text) != 0) {
        place++;
    }
    grammar_spend(compiler->grammar, 1 + place / 8);
    if (place == SHAPE_MAX_MEMBERS) {
        compiler_refuse(compiler, required ? "required" : "properties",
                        "an object may name at most 256 properties");
        return;
    }
    names->texts[place] = text;
    names->members[place].required |= required;
    names->count = max_int(names->count, place + 1);
}

static void gather_names(Compiler *compiler, const Json *schema, Names *names) {
    Json *properties = compiler_keyword(compiler, schema, "properties", json_type_object);
    struct lh_entry *entry = properties != NULL ? lh_table_head(json_object_get_object(properties)) : NULL;
    for (; entry != NULL && !compiler->failed; entry = lh_entry_next(entry)) {
        add_name(compiler, names, lh_entry_k(entry), false);
    }
    const Json *required = compiler_keyword(compiler, schema, "required", json_type_array);
    for (size_t i = 0; i < json_length(required) && !compiler->failed && grammar_spend(compiler->grammar, 1);
         i++) {
        Json *name = json_object_array_get_idx(required, i);
        if (json_object_is_type(name, json_type_string) &&
            strlen(json_object_get_string(name)) == (size_t)json_object_get_string_len(name)) {
            add_name(compiler, names, json_object_get_string(name), true);
        } else {
            compiler_refuse(compiler, "required", "it holds something other than a name");
        }
    }
}

// ---- Parameters ----

// Bare texts that the reply parser would take for one of the `others`, the values that are not strings.
static Term lookalikes(Grammar *grammar, Term others) {
    static const struct {
        char first;
        const char *words[2];
    } WORDS[] = {{'n', {"null", "None"}},
                 {'t', {"true", "True"}},
                 {'t', {"false", "False"}},
                 {'f', {"true", "True"}},
                 {'f', {"false", "False"}}};
    Term blanks =
        term_repeat(grammar, term_either(grammar, term_range(grammar, '\t', '\r'), term_text(grammar, " ")),
                    0, UNBOUNDED);
    size_t mark = choice_open(grammar);
    for (size_t i = 0; i < COUNT_OF(WORDS); i++) {
        for (size_t j = 0; j < 2 && term_can_begin(grammar, others, WORDS[i].first, WORDS[i].first); j++) {
            choice_push(grammar, term_text(grammar, WORDS[i].words[j]));
        }
    }
    if (term_can_begin(grammar, others, '-', '9')) {
        Term digits = term_repeat(grammar, term_range(grammar, '0', '9'), 1, UNBOUNDED);
        Term sign =
            term_optional(grammar, term_either(grammar, term_text(grammar, "-"), term_text(grammar, "+")));
        Term letter = term_either(grammar, term_text(grammar, "e"), term_text(grammar, "E"));
        choice_push(grammar,
                    term_sequence(grammar, sign, digits,
                                  term_optional(grammar, term_then(grammar, term_text(grammar, "."), digits)),
                                  term_optional(grammar, term_sequence(grammar, letter, sign, digits))));
    }
    if (term_can_begin(grammar, others, '[', '[')) {
        choice_push(grammar,
                    term_sequence(grammar, term_text(grammar, "["), TERM_ANYTHING, term_text(grammar, "]")));
    }
    if (term_can_begin(grammar, others, '{', '{')) {
        choice_push(grammar,
                    term_sequence(grammar, term_text(grammar, "{"), TERM_ANYTHING, term_text(grammar, "}")));
    }
    Term values = choice_close(grammar, mark);
    return term_sequence(grammar, blanks, values, blanks);
}

static Term compile_parameter(Compiler *compiler, Term key, const Parts *parts) {
    // Qwen3.5's template prints these the Python way, so its models write them so.
    static const char *const WORDS[][2] = {{"true", "True"}, {"false", "False"}, {"null", "None"}};
    Grammar *grammar = compiler->grammar;
    Term others = compile_parts(compiler, parts, SPELL_NO_STRING);
    Term unwanted = term_either(grammar, term_holding(grammar, "</parameter>"), lookalikes(grammar, others));
    Term value = term_either(grammar, others,
                             term_except(grammar, compile_parts(compiler, parts, SPELL_BARE), unwanted));
    for (size_t i = 0; i < COUNT_OF(WORDS); i++) {
        if (term_matches(grammar, others, WORDS[i][0])) {
            value = term_either(grammar, value, term_text(grammar, WORDS[i][1]));
        }
    }
    return term_sequence(grammar, term_text(grammar, "<parameter="), key, term_text(grammar, ">\n"), value,
                         term_text(grammar, "\n</parameter>\n"));
}

// ---- Members ----

// The member `name`, or if that is NULL one that no part names, with any of the keys in `key`.
static Term compile_member(Compiler *compiler, const Parts *parts, const char *name, Term key,
                           bool as_parameter) {
    Grammar *grammar = compiler->grammar;
    compiler->path[compiler->path_length++] = name != NULL ? name : "*";
    Parts value = {0};
    for (int i = 0; i < parts->count; i++) {
        const Json *named =
            name != NULL ? json_member(json_member(parts->schemas[i], "properties"), name) : NULL;
        const char *keyword = named != NULL ? "properties" : "additionalProperties";
        parts_add(compiler, &value, keyword, named != NULL ? named : json_member(parts->schemas[i], keyword));
    }
    Term gap = compiler->gap;
    Term member = as_parameter
                      ? compile_parameter(compiler, key, &value)
                      : term_sequence(grammar, spell_key(compiler, key), gap, term_text(grammar, ":"), gap,
                                      compile_parts(compiler, &value, SPELL_JSON), gap);
    compiler->path_length--;
    return member;
}

// What `propertyNames` allows, and the reply parser can read back.
static Term compile_keys(Compiler *compiler, const Parts *parts, bool as_parameters) {
    Grammar *grammar = compiler->grammar;
    Parts names = {0};
    for (int i = 0; i < parts->count; i++) {
        parts_add(compiler, &names, "propertyNames", json_member(parts->schemas[i], "propertyNames"));
    }
    Term barred = term_range(grammar, 0, as_parameters ? ' ' - 1 : 0);
    if (as_parameters) {
        barred = term_either(grammar, barred,
                             term_either(grammar, term_text(grammar, "\\"), term_text(grammar, ">")));
    }
    Term readable = term_repeat(grammar, term_other_characters(grammar, barred), as_parameters,
                                as_parameters ? LONGEST_PARAMETER_NAME : UNBOUNDED);
    return term_both(grammar, compile_parts(compiler, &names, SPELL_BARE), readable);
}

static Term compile_members(Compiler *compiler, const Parts *parts, Names *names, bool as_parameters) {
    Grammar *grammar = compiler->grammar;
    Term keys = compile_keys(compiler, parts, as_parameters);
    int required = 0;
    size_t mark = choice_open(grammar);
    for (int i = 0; i < names->count; i++) {
        Term key = term_text(grammar, names->texts[i]);
        choice_push(grammar, key);
        key = term_both(grammar, key, keys) != TERM_NEVER ? key : TERM_NEVER;
        names->members[i].term = compile_member(compiler, parts, names->texts[i], key, as_parameters);
        required += names->members[i].required;
    }
    Term other_keys = term_except(grammar, keys, choice_close(grammar, mark));
    Shape shape = {
        .member_count = names->count,
        .extra = compile_member(compiler, parts, NULL, other_keys, as_parameters),
        .separator = as_parameters ? TERM_EMPTY : term_then(grammar, term_text(grammar, ","), compiler->gap),
    };
    compiler_counts(compiler, parts, "minProperties", "maxProperties", &shape.fewest, &shape.most);
    if (shape.extra != TERM_NEVER && shape.fewest > required + 1) {
        return compiler_refuse(compiler, "minProperties",
                               "a key that the schema does not name might come twice");
    }
    return term_members(grammar, shape, names->members);
}

Term compile_object(Compiler *compiler, const Parts *parts, bool as_parameters) {
    Grammar *grammar = compiler->grammar;
    Names *names = memory_allocate(1, sizeof *names, &grammar->fault);
    if (names == NULL) {
        return TERM_NEVER;
    }
    for (int i = 0; i < parts->count; i++) {
        gather_names(compiler, parts->schemas[i], names);
    }
    Term members = compile_members(compiler, parts, names, as_parameters);
    free(names);
    return as_parameters ? members
                         : term_sequence(grammar, term_text(grammar, "{"), compiler->gap, members,
                                         term_text(grammar, "}"));
}
