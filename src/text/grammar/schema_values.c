// Strings, numbers, arrays and constants.
#include <stdlib.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "text/grammar/compiler.h"
#include "text/grammar/number.h"
#include "text/grammar/pattern.h"
#include "text/grammar/store.h"

enum {
    MAX_DIVISOR = 1000
};

Term spell_string(Compiler *compiler, Term contents) {
    Grammar *grammar = compiler->grammar;
    if (!compiler->marked) {
        return term_quoted(grammar, contents);
    }
    Term mark = term_text(grammar, STRING_MARK);
    return term_sequence(grammar, mark, term_except(grammar, contents, term_holding(grammar, STRING_MARK)),
                         mark);
}

Term spell_key(Compiler *compiler, Term contents) {
    Grammar *grammar = compiler->grammar;
    if (!compiler->marked) {
        return term_quoted(grammar, contents);
    }
    size_t mark = choice_open(grammar);
    choice_push(grammar, term_range(grammar, 0, ' '));
    for (const char *sign = "{}[],:\"<"; *sign != '\0'; sign++) {
        choice_push(grammar, term_range(grammar, *sign, *sign));
    }
    Term bare =
        term_repeat(grammar, term_other_characters(grammar, choice_close(grammar, mark)), 1, UNBOUNDED);
    return term_either(grammar, term_both(grammar, contents, bare), spell_string(compiler, contents));
}

Term compile_text(Compiler *compiler, const Parts *parts) {
    Grammar *grammar = compiler->grammar;
    Term text = TERM_ANYTHING;
    for (int i = 0; i < parts->count; i++) {
        Json *pattern = compiler_keyword(compiler, parts->schemas[i], "pattern", json_type_string);
        Json *format = compiler_keyword(compiler, parts->schemas[i], "format", json_type_string);
        Term matching = TERM_ANYTHING;
        Term formed = TERM_ANYTHING;
        Error fault;
        if (pattern != NULL &&
            !pattern_compile(grammar, json_object_get_string(pattern),
                             (size_t)json_object_get_string_len(pattern), &matching, &fault)) {
            return compiler_refuse(compiler, "pattern", fault.message);
        }
        if (format != NULL && !format_compile(grammar, json_object_get_string(format), &formed, &fault)) {
            return compiler_refuse(compiler, "format", fault.message);
        }
        text = term_both(grammar, text, term_both(grammar, matching, formed));
    }
    int32_t fewest = 0;
    int32_t most = 0;
    compiler_counts(compiler, parts, "minLength", "maxLength", &fewest, &most);
    return term_both(grammar, text, term_repeat(grammar, TERM_CHARACTER, fewest, most));
}

// Draft 4 has the exclusive keyword as a flag on the other, and later drafts as a bound of its own.
static void read_bound(Compiler *compiler, const Json *schema, const char *keyword,
                       const char *exclusive_keyword,
                       void cut(NumberRange *range, const Json *bound, bool exclusive), NumberRange *range) {
    const Json *bound = compiler_keyword(compiler, schema, keyword, json_type_double);
    const Json *exclusive = json_member(schema, exclusive_keyword);
    bool is_flag = json_object_is_type(exclusive, json_type_boolean);
    if (bound != NULL) {
        cut(range, bound, is_flag && json_object_get_boolean(exclusive));
    }
    if (!is_flag && compiler_keyword(compiler, schema, exclusive_keyword, json_type_double) != NULL) {
        cut(range, exclusive, true);
    }
}

Term compile_number(Compiler *compiler, const Parts *parts, bool whole) {
    Grammar *grammar = compiler->grammar;
    NumberRange range = number_range_all();
    Term multiples = TERM_ANYTHING;
    for (int i = 0; i < parts->count; i++) {
        read_bound(compiler, parts->schemas[i], "minimum", "exclusiveMinimum", number_range_raise, &range);
        read_bound(compiler, parts->schemas[i], "maximum", "exclusiveMaximum", number_range_lower, &range);
        const Json *step = compiler_keyword(compiler, parts->schemas[i], "multipleOf", json_type_double);
        if (step == NULL) {
            continue;
        }
        double divisor = json_object_get_double(step);
        if (divisor < 1 || divisor > MAX_DIVISOR || divisor != floor(divisor)) {
            return compiler_refuse(compiler, "multipleOf", "it is not a whole number from 1 to 1000");
        }
        Term sign = term_optional(grammar, term_text(grammar, "-"));
        multiples =
            term_both(grammar, multiples, term_then(grammar, sign, term_multiple(grammar, (int32_t)divisor)));
        whole = true;
    }
    return whole ? term_both(grammar, term_integers(grammar, range), multiples)
                 : term_numbers(grammar, range);
}

// ---- Arrays ----

// The schemas of the first items. Drafts before 2020 list them in `items`.
static const Json *listed_items(Compiler *compiler, const Json *schema) {
    const Json *items = json_member(schema, "items");
    return json_object_is_type(items, json_type_array)
               ? items
               : compiler_keyword(compiler, schema, "prefixItems", json_type_array);
}

// One item, with the gap after it and the comma before it.
static Term compile_item(Compiler *compiler, const Parts *parts, size_t place, bool is_first) {
    Parts item = {0};
    for (int i = 0; i < parts->count; i++) {
        const Json *listed = listed_items(compiler, parts->schemas[i]);
        const Json *items = json_member(parts->schemas[i], "items");
        const Json *others =
            items != NULL && items == listed ? json_member(parts->schemas[i], "additionalItems") : items;
        parts_add(compiler, &item, "items",
                  place < json_length(listed) ? json_object_array_get_idx(listed, place) : others);
    }
    Grammar *grammar = compiler->grammar;
    Term comma = is_first ? TERM_EMPTY : term_then(grammar, term_text(grammar, ","), compiler->gap);
    return term_sequence(grammar, comma, compile_parts(compiler, &item, SPELL_JSON), compiler->gap);
}

Term compile_array(Compiler *compiler, const Parts *parts) {
    Grammar *grammar = compiler->grammar;
    int32_t fewest = 0;
    int32_t most = 0;
    compiler_counts(compiler, parts, "minItems", "maxItems", &fewest, &most);
    int listed = 1;
    for (int i = 0; i < parts->count; i++) {
        listed = max_int(listed, (int)json_length(listed_items(compiler, parts->schemas[i])));
        if (most > 1 && json_object_get_boolean(json_member(parts->schemas[i], "uniqueItems"))) {
            return compiler_refuse(compiler, "uniqueItems", "it is not supported");
        }
    }
    listed = min_int(listed, most);
    Term rest = term_repeat(grammar, compile_item(compiler, parts, (size_t)listed, false),
                            max_int(fewest - listed, 0), most == UNBOUNDED ? UNBOUNDED : most - listed);
    for (int place = listed - 1; place >= 0 && grammar_spend(grammar, 1); place--) {
        rest = term_then(grammar, compile_item(compiler, parts, (size_t)place, place == 0), rest);
        rest = place >= fewest ? term_optional(grammar, rest) : rest;
    }
    return term_sequence(grammar, term_text(grammar, "["), compiler->gap, rest, term_text(grammar, "]"));
}

// ---- Constants ----

static Term constant_number(Grammar *grammar, Json *value) {
    NumberRange range = number_range_all();
    number_range_raise(&range, value, false);
    number_range_lower(&range, value, false);
    size_t length = 0;
    const char *text = json_text(value, &length);
    Term written = text != NULL ? term_bytes(grammar, text, length)
                                : grammar_fail(grammar, ERROR_MEMORY, "out of memory");
    return json_object_is_type(value, json_type_int)
               ? written
               : term_either(grammar, written, term_numbers(grammar, range));
}

static Term constant_array(Compiler *compiler, const Json *array) {
    Grammar *grammar = compiler->grammar;
    Term rest = term_text(grammar, "]");
    for (size_t i = json_length(array); i-- > 0;) {
        Term item = compile_constant(compiler, json_object_array_get_idx(array, i));
        rest = term_sequence(grammar, term_text(grammar, i > 0 ? "," : ""),
                             i > 0 ? compiler->gap : TERM_EMPTY, item, compiler->gap, rest);
    }
    return term_sequence(grammar, term_text(grammar, "["), compiler->gap, rest);
}

static Term constant_object(Compiler *compiler, Json *object) {
    Grammar *grammar = compiler->grammar;
    Term gap = compiler->gap;
    Shape shape = {.separator = term_then(grammar, term_text(grammar, ","), gap), .most = UNBOUNDED};
    int count = json_object_object_length(object);
    if (count > SHAPE_MAX_MEMBERS) {
        return compiler_refuse(compiler, "const", "it has more than 256 properties");
    }
    ShapeMember *members = memory_allocate((size_t)count, sizeof *members, &grammar->fault);
    if (members == NULL) {
        return TERM_NEVER;
    }
    struct json_object_iter entry;
    json_object_object_foreachC(object, entry) {
        Term member = term_sequence(grammar, spell_key(compiler, term_text(grammar, entry.key)), gap,
                                    term_text(grammar, ":"), gap, compile_constant(compiler, entry.val), gap);
        members[shape.member_count++] = (ShapeMember){member, true};
    }
    Term all = term_members(grammar, shape, members);
    free(members);
    return term_sequence(grammar, term_text(grammar, "{"), gap, all, term_text(grammar, "}"));
}

Term compile_constant(Compiler *compiler, Json *value) {
    Grammar *grammar = compiler->grammar;
    switch (json_object_get_type(value)) {
    case json_type_null:
        return term_text(grammar, "null");
    case json_type_boolean:
        return term_text(grammar, json_object_get_boolean(value) ? "true" : "false");
    case json_type_string:
        return spell_string(compiler, term_bytes(grammar, json_object_get_string(value),
                                                 (size_t)json_object_get_string_len(value)));
    case json_type_array:
        return constant_array(compiler, value);
    case json_type_object:
        return constant_object(compiler, value);
    default:
        return constant_number(grammar, value);
    }
}
