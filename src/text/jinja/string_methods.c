// The methods of Python's str that templates use.
#include "text/jinja/builtins.h"

#include <string.h>
#include <utf8proc.h>

#include "text/jinja/print.h"

enum {
    SHARP_S = 0xdf,
    CAPITAL_SIGMA = 0x3a3,
    FINAL_SIGMA = 0x3c2,
};

static bool is_cased(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

// `previous` is -1 at the start.
static bool wants_capital(LetterCase letter_case, int32_t previous) {
    switch (letter_case) {
    case CASE_CAPITALIZED:
        return previous < 0;
    case CASE_TITLE:
        return previous < 0 || !is_cased(previous);
    case CASE_JINJA_TITLE:
        return previous < 0 || character_is_space(previous) ||
               (previous > 0 && previous < 0x80 && strchr("-({[<", previous) != NULL);
    default:
        return letter_case == CASE_UPPER;
    }
}

String string_change_case(Work *work, String string, LetterCase letter_case) {
    String result = {0};
    int32_t previous = -1;
    for (size_t at = 0; at < string.length && !work->failed;) {
        Character character = string_character(string, at);
        bool foreign = string_is_foreign(string, at);
        bool capital = wants_capital(letter_case, previous);
        at += character.size;
        if (capital && character.code == SHARP_S) {
            string_append_text(work, &result, letter_case == CASE_UPPER ? "SS" : "Ss", foreign);
        } else if (capital) {
            string_append_code(work, &result, utf8proc_toupper(character.code), foreign);
        } else if (character.code == CAPITAL_SIGMA && previous >= 0 && is_cased(previous) &&
                   !is_cased(string_character(string, at).code)) {
            string_append_code(work, &result, FINAL_SIGMA, foreign);
        } else {
            string_append_code(work, &result, utf8proc_tolower(character.code), foreign);
        }
        previous = character.code;
    }
    return result;
}

static bool ends_line(int32_t code) {
    return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

List string_lines(Work *work, String string, bool keep_ends) {
    List lines = {0};
    size_t start = 0;
    work_spend(work, string.length / 4);
    for (size_t at = 0; at < string.length && !work->failed;) {
        Character character = string_character(string, at);
        size_t next = at + (string_has_at(string, at, string_of("\r\n")) ? 2 : character.size);
        if (ends_line(character.code)) {
            list_push(work, &lines, value_string(string_slice(string, start, keep_ends ? next : at)));
            start = next;
        }
        at = next;
    }
    if (start < string.length) {
        list_push(work, &lines, value_string(string_slice(string, start, string.length)));
    }
    return lines;
}

static String string_argument(Work *work, const Call *call, size_t index, const char *name) {
    return value_as_string(work, call_argument(call, index, name, UNDEFINED));
}

// The last start of `part` in `string`, or STRING_NOWHERE.
static size_t find_last(Work *work, String string, String part) {
    for (size_t end = string.length + 1; end > part.length && work_spend_bytes(work, part.length); end--) {
        if (string_has_at(string, end - 1 - part.length, part)) {
            return end - 1 - part.length;
        }
    }
    return STRING_NOWHERE;
}

static size_t find_from(Work *work, String string, String part, Sides side) {
    return side == SIDE_LEFT ? string_find(work, string, part, 0) : find_last(work, string, part);
}

// The start of the first or last white space, or STRING_NOWHERE.
static size_t find_space(Work *work, String string, Sides side) {
    for (size_t i = 0; i < string.length && work_spend(work, 1); i++) {
        size_t at = side == SIDE_LEFT ? i : string.length - 1 - i;
        if (character_is_space(string_character(string, at).code)) {
            return at;
        }
    }
    return STRING_NOWHERE;
}

static Value method_case(Work *work, const Call *call) {
    return value_string(string_change_case(work, call->self.string, (LetterCase)call->variant));
}

static Value method_strip(Work *work, const Call *call) {
    Value given = call_argument(call, 0, "chars", NONE);
    String characters = given.kind == VALUE_NONE ? (String){0} : value_as_string(work, given);
    const String *set = given.kind == VALUE_NONE ? NULL : &characters;
    return value_string(string_strip(work, call->self.string, set, (Sides)call->variant));
}

// From here on, a variant is the side from which a method works.
static Value method_split(Work *work, const Call *call) {
    Sides side = (Sides)call->variant;
    bool at_spaces = call_argument(call, 0, "sep", NONE).kind == VALUE_NONE;
    String separator = at_spaces ? string_of(" ") : string_argument(work, call, 0, "sep");
    int64_t limit = value_as_integer(work, call_argument(call, 1, "maxsplit", value_integer(-1)));
    if (separator.length == 0) {
        work_fail(work, ERROR_INVALID, "cannot split at an empty separator");
    }
    List parts = {0};
    String remaining = call->self.string;
    while (!work->failed) {
        remaining = at_spaces ? string_strip(work, remaining, NULL, side) : remaining;
        size_t at =
            at_spaces ? find_space(work, remaining, side) : find_from(work, remaining, separator, side);
        if (at == STRING_NOWHERE || (int64_t)parts.count == limit) {
            break;
        }
        size_t end = at + (at_spaces ? string_character(remaining, at).size : separator.length);
        String before = string_slice(remaining, 0, at);
        String after = string_slice(remaining, end, remaining.length);
        list_push(work, &parts, value_string(side == SIDE_LEFT ? before : after));
        remaining = side == SIDE_LEFT ? after : before;
    }
    if (!at_spaces || remaining.length > 0) {
        list_push(work, &parts, value_string(remaining));
    }
    return value_slice(work, value_list(VALUE_LIST, parts), NONE, NONE,
                       value_integer(side == SIDE_LEFT ? 1 : -1));
}

static Value method_partition(Work *work, const Call *call) {
    String string = call->self.string;
    String separator = string_argument(work, call, 0, "sep");
    size_t start = find_from(work, string, separator, (Sides)call->variant);
    size_t end = start + separator.length;
    if (start == STRING_NOWHERE) {
        start = call->variant == SIDE_LEFT ? string.length : 0;
        end = start;
    }
    List parts = {0};
    list_push(work, &parts, value_string(string_slice(string, 0, start)));
    list_push(work, &parts, value_string(string_slice(string, start, end)));
    list_push(work, &parts, value_string(string_slice(string, end, string.length)));
    return value_list(VALUE_TUPLE, parts);
}

// The part of the string between the optional arguments `start` and `end`.
static String searched_part(Work *work, const Call *call) {
    if (call->positional.count < 2) {
        return call->self.string;
    }
    return value_slice(work, call->self, call->positional.items[1], call_argument(call, 2, "end", NONE), NONE)
        .string;
}

static bool has_affix(Work *work, String string, String affix, int side) {
    return affix.length <= string.length && work_spend_bytes(work, affix.length) &&
           string_has_at(string, side == SIDE_LEFT ? 0 : string.length - affix.length, affix);
}

static Value method_has_affix(Work *work, const Call *call) {
    Value given = call_argument(call, 0, "prefix", UNDEFINED);
    List affixes = given.kind == VALUE_TUPLE ? given.list : (List){.items = &given, .count = 1};
    String string = searched_part(work, call);
    for (size_t i = 0; i < affixes.count; i++) {
        if (has_affix(work, string, value_as_string(work, affixes.items[i]), call->variant)) {
            return value_boolean(true);
        }
    }
    return value_boolean(false);
}

static Value method_remove_affix(Work *work, const Call *call) {
    String string = call->self.string;
    String affix = string_argument(work, call, 0, "prefix");
    if (!has_affix(work, string, affix, call->variant)) {
        return call->self;
    }
    size_t start = call->variant == SIDE_LEFT ? affix.length : 0;
    return value_string(string_slice(string, start, start + string.length - affix.length));
}

static Value method_find_part(Work *work, const Call *call) {
    String part = searched_part(work, call);
    size_t at = find_from(work, part, string_argument(work, call, 0, "sub"), (Sides)call->variant);
    if (at == STRING_NOWHERE || work->failed) {
        return value_integer(-1);
    }
    at += (size_t)(string_bytes(part) - string_bytes(call->self.string));
    return value_integer((int64_t)string_count_characters(work, string_slice(call->self.string, 0, at)));
}

static Value method_index_part(Work *work, const Call *call) {
    Value index = method_find_part(work, call);
    if (index.integer < 0) {
        work_fail(work, ERROR_INVALID, "the substring is not found");
    }
    return index;
}

static Value method_count_parts(Work *work, const Call *call) {
    String string = searched_part(work, call);
    String part = string_argument(work, call, 0, "sub");
    if (part.length == 0) {
        return value_integer((int64_t)string_count_characters(work, string) + 1);
    }
    int64_t count = 0;
    for (size_t at = string_find(work, string, part, 0); at != STRING_NOWHERE; count++) {
        at = string_find(work, string, part, at + part.length);
    }
    return value_integer(count);
}

static Value method_replace(Work *work, const Call *call) {
    String old = string_argument(work, call, 0, "old");
    String fresh = string_argument(work, call, 1, "new");
    int64_t limit = value_as_integer(work, call_argument(call, 2, "count", value_integer(-1)));
    return value_string(string_replace(work, call->self.string, old, fresh, limit));
}

static Value method_join(Work *work, const Call *call) {
    List items = value_items(work, call_argument(call, 0, "iterable", NONE));
    for (size_t i = 0; i < items.count; i++) {
        value_as_string(work, items.items[i]);
    }
    return list_join(work, items, call->self.string);
}

static Value method_splitlines(Work *work, const Call *call) {
    return value_list(VALUE_LIST, string_lines(work, call->self.string, call_flag(call, 0, "keepends")));
}

static Value method_format(Work *work, const Call *call) {
    return value_string(format_with_braces(work, call->self.string, call->positional, call->named));
}

typedef enum CharacterClass {
    CLASS_SPACE = 1,
    CLASS_DIGIT = 2,
    CLASS_LETTER = 4,
} CharacterClass;

static int classify(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    if (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO) {
        return CLASS_LETTER;
    }
    return category == UTF8PROC_CATEGORY_ND ? CLASS_DIGIT : character_is_space(code) ? CLASS_SPACE : 0;
}

// The variant is a set of classes.
static Value method_is_all(Work *work, const Call *call) {
    String string = call->self.string;
    for (size_t at = 0; at < string.length && work_spend(work, 1);) {
        Character character = string_character(string, at);
        if ((classify(character.code) & call->variant) == 0) {
            return value_boolean(false);
        }
        at += character.size;
    }
    return value_boolean(string.length > 0);
}

static Value method_is_case(Work *work, const Call *call) {
    String string = call->self.string;
    String same = string_change_case(work, string, (LetterCase)call->variant);
    String other = string_change_case(work, string, call->variant == CASE_LOWER ? CASE_UPPER : CASE_LOWER);
    return value_boolean(string_compare(string, same) == 0 && string_compare(string, other) != 0);
}

const Builtin STRING_METHODS[] = {
    {"startswith", method_has_affix, SIDE_LEFT},
    {"endswith", method_has_affix, SIDE_RIGHT},
    {"removeprefix", method_remove_affix, SIDE_LEFT},
    {"removesuffix", method_remove_affix, SIDE_RIGHT},
    {"strip", method_strip, SIDE_BOTH},
    {"lstrip", method_strip, SIDE_LEFT},
    {"rstrip", method_strip, SIDE_RIGHT},
    {"split", method_split, SIDE_LEFT},
    {"rsplit", method_split, SIDE_RIGHT},
    {"splitlines", method_splitlines, 0},
    {"partition", method_partition, SIDE_LEFT},
    {"rpartition", method_partition, SIDE_RIGHT},
    {"find", method_find_part, SIDE_LEFT},
    {"rfind", method_find_part, SIDE_RIGHT},
    {"index", method_index_part, SIDE_LEFT},
    {"rindex", method_index_part, SIDE_RIGHT},
    {"count", method_count_parts, 0},
    {"replace", method_replace, 0},
    {"join", method_join, 0},
    {"format", method_format, 0},
    {"lower", method_case, CASE_LOWER},
    {"upper", method_case, CASE_UPPER},
    {"capitalize", method_case, CASE_CAPITALIZED},
    {"title", method_case, CASE_TITLE},
    {"islower", method_is_case, CASE_LOWER},
    {"isupper", method_is_case, CASE_UPPER},
    {"isspace", method_is_all, CLASS_SPACE},
    {"isdigit", method_is_all, CLASS_DIGIT},
    {"isalpha", method_is_all, CLASS_LETTER},
    {"isalnum", method_is_all, CLASS_LETTER | CLASS_DIGIT},
    {0},
};
