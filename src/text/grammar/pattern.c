#include "text/grammar/pattern.h"

#include <ctype.h>
#include <string.h>

#include "base/numbers.h"
#include "base/utf8.h"

enum {
    PATTERN_MAX_SIZE = 4096,
    PATTERN_MAX_DEPTH = 32,
    PATTERN_MAX_COUNT = 100000000,
    NOT_SINGLE = -1,
};

typedef struct Reader {
    Grammar *grammar;
    const char *at;
    const char *end;
    int depth;
    const char *fault; // the first thing that could not be read
} Reader;

// One character, or a set of them.
typedef struct Item {
    Term term;
    int32_t single;
} Item;

static Term read_choice(Reader *reader, Term read_branch(Reader *reader));

static Term refuse(Reader *reader, const char *what) {
    reader->fault = reader->fault != NULL ? reader->fault : what;
    reader->at = reader->end;
    return TERM_NEVER;
}

static bool sees(const Reader *reader, const char *text) {
    return (size_t)(reader->end - reader->at) >= strlen(text) && memcmp(reader->at, text, strlen(text)) == 0;
}

static bool skip(Reader *reader, const char *text) {
    bool seen = sees(reader, text);
    reader->at += seen ? strlen(text) : 0;
    return seen;
}

// ---- Characters ----

static Item single(Reader *reader, int32_t character) {
    if (character > LAST_CHARACTER || (character >= 0xd800 && character < 0xe000)) {
        return (Item){refuse(reader, "an escape that is no character"), NOT_SINGLE};
    }
    return (Item){term_range(reader->grammar, character, character), character};
}

static Item read_literal(Reader *reader) {
    int32_t character = 0;
    size_t size = utf8_decode(reader->at, (size_t)(reader->end - reader->at), &character);
    reader->at += size;
    return size > 0 ? single(reader, character) : (Item){refuse(reader, "an unfinished end"), NOT_SINGLE};
}

static int32_t read_hexadecimal(Reader *reader, int fewest, int most) {
    int32_t value = 0;
    int count = 0;
    for (; count < most && reader->at < reader->end && isxdigit((unsigned char)*reader->at); count++) {
        int digit = tolower((unsigned char)*reader->at++);
        value = value * 16 + (digit >= 'a' ? digit - 'a' + 10 : digit - '0');
    }
    return count >= fewest ? value : refuse(reader, "an escape with too few digits");
}

static int32_t read_unicode_escape(Reader *reader) {
    if (skip(reader, "{")) {
        int32_t character = read_hexadecimal(reader, 1, 6);
        return skip(reader, "}") ? character : refuse(reader, "an unclosed escape");
    }
    int32_t unit = read_hexadecimal(reader, 4, 4);
    if (unit >> 10 == 0xd800 >> 10 && skip(reader, "\\u")) {
        int32_t low = read_hexadecimal(reader, 4, 4);
        return low >> 10 == 0xdc00 >> 10 ? 0x10000 + (unit - 0xd800) * 0x400 + (low - 0xdc00) : unit;
    }
    return unit;
}

// \d, \w, \s and their opposites, and '.'.
static Term named_set(Grammar *grammar, char name) {
    static const struct {
        char name;
        int32_t first;
        int32_t last;
    } RANGES[] = {
        {'d', '0', '9'},       {'w', '0', '9'},       {'w', 'A', 'Z'},       {'w', '_', '_'},
        {'w', 'a', 'z'},       {'s', '\t', '\r'},     {'s', ' ', ' '},       {'s', 0xa0, 0xa0},
        {'s', 0x1680, 0x1680}, {'s', 0x2000, 0x200a}, {'s', 0x2028, 0x2029}, {'s', 0x202f, 0x202f},
        {'s', 0x205f, 0x205f}, {'s', 0x3000, 0x3000}, {'s', 0xfeff, 0xfeff}, {'.', '\n', '\n'},
        {'.', '\r', '\r'},     {'.', 0x2028, 0x2029},
    };
    size_t mark = choice_open(grammar);
    for (size_t i = 0; i < COUNT_OF(RANGES); i++) {
        if (RANGES[i].name == tolower((unsigned char)name)) {
            choice_push(grammar, term_range(grammar, RANGES[i].first, RANGES[i].last));
        }
    }
    Term set = choice_close(grammar, mark);
    return islower((unsigned char)name) ? set : term_other_characters(grammar, set);
}

static Item read_item(Reader *reader) {
    static const char CONTROLS[] = "tnvfr";
    if (!skip(reader, "\\") || reader->at == reader->end || !isalnum((unsigned char)*reader->at)) {
        return read_literal(reader);
    }
    char name = *reader->at++;
    if (strchr("dDwWsS", name) != NULL) {
        return (Item){named_set(reader->grammar, name), NOT_SINGLE};
    }
    if (strchr(CONTROLS, name) != NULL) {
        return single(reader, '\t' + (int32_t)(strchr(CONTROLS, name) - CONTROLS));
    }
    if (name == 'x' || name == 'u') {
        return single(reader, name == 'x' ? read_hexadecimal(reader, 2, 2) : read_unicode_escape(reader));
    }
    if (name == '0' && (reader->at == reader->end || !isdigit((unsigned char)*reader->at))) {
        return single(reader, 0);
    }
    const char *what = isdigit((unsigned char)name) || name == 'k' ? "a back reference"
                       : name == 'b' || name == 'B'                ? "a word boundary"
                       : name == 'p' || name == 'P'                ? "a Unicode property"
                                                                   : "an unknown escape";
    return (Item){refuse(reader, what), NOT_SINGLE};
}

static Term read_class(Reader *reader) {
    Grammar *grammar = reader->grammar;
    bool negated = skip(reader, "^");
    size_t mark = choice_open(grammar);
    while (reader->at < reader->end && !sees(reader, "]")) {
        Item first = read_item(reader);
        if (first.single != NOT_SINGLE && !sees(reader, "-]") && skip(reader, "-")) {
            Item last = read_item(reader);
            first.term = last.single >= first.single ? term_range(grammar, first.single, last.single)
                                                     : refuse(reader, "a range that does not ascend");
        }
        choice_push(grammar, first.term);
    }
    Term set = choice_close(grammar, mark);
    if (!skip(reader, "]")) {
        return refuse(reader, "an unclosed '['");
    }
    return negated ? term_other_characters(grammar, set) : set;
}

// ---- Expressions ----

static bool read_count(Reader *reader, int32_t *count) {
    const char *start = reader->at;
    int32_t value = 0;
    while (reader->at < reader->end && isdigit((unsigned char)*reader->at)) {
        value = value * 10 + (*reader->at++ - '0');
        value = value > PATTERN_MAX_COUNT ? refuse(reader, "a count above 100000000") : value;
    }
    *count = reader->at > start ? value : *count;
    return reader->at > start;
}

// A brace that begins no count stands for itself.
static bool read_quantifier(Reader *reader, int32_t *fewest, int32_t *most) {
    *fewest = sees(reader, "+");
    *most = sees(reader, "?") ? 1 : UNBOUNDED;
    if (skip(reader, "*") || skip(reader, "+") || skip(reader, "?")) {
        return true;
    }
    const char *start = reader->at;
    if (skip(reader, "{") && read_count(reader, fewest)) {
        if (skip(reader, ",")) {
            read_count(reader, most);
        } else {
            *most = *fewest;
        }
        if (skip(reader, "}")) {
            return true;
        }
    }
    reader->at = reader->fault == NULL ? start : reader->end;
    return false;
}

static Term read_group(Reader *reader, Term read_branch(Reader *reader)) {
    if (++reader->depth > PATTERN_MAX_DEPTH) {
        return refuse(reader, "groups more than 32 deep");
    }
    Term term = read_choice(reader, read_branch);
    reader->depth--;
    return skip(reader, ")") ? term : refuse(reader, "an unclosed '('");
}

static Term read_sequence(Reader *reader);

static Term read_atom(Reader *reader) {
    if (sees(reader, "(?=") || sees(reader, "(?!") || sees(reader, "(?<=") || sees(reader, "(?<!")) {
        return refuse(reader, "a look-around other than a look-ahead right after '^'");
    }
    if (skip(reader, "(?<") || skip(reader, "(?P<")) {
        while (reader->at < reader->end && !skip(reader, ">")) {
            reader->at++;
        }
        return read_group(reader, read_sequence);
    }
    if (skip(reader, "(?:") || skip(reader, "(")) {
        return sees(reader, "?") ? refuse(reader, "a group with flags") : read_group(reader, read_sequence);
    }
    if (skip(reader, "[")) {
        return read_class(reader);
    }
    if (skip(reader, ".")) {
        return named_set(reader->grammar, '.');
    }
    if (sees(reader, "*") || sees(reader, "+") || sees(reader, "?")) {
        return refuse(reader, "a quantifier with nothing to repeat");
    }
    return sees(reader, "^") ? refuse(reader, "a '^' that is not at the start") : read_item(reader).term;
}

static Term read_sequence(Reader *reader) {
    Term pieces[PATTERN_MAX_DEPTH];
    size_t count = 0;
    while (reader->at < reader->end && !sees(reader, "|") && !sees(reader, ")") && !sees(reader, "$")) {
        if (count == COUNT_OF(pieces)) {
            pieces[0] = term_chain(reader->grammar, pieces, count);
            count = 1;
        }
        Term piece = read_atom(reader);
        int32_t fewest = 0;
        int32_t most = 0;
        if (read_quantifier(reader, &fewest, &most)) {
            piece = term_repeat(reader->grammar, piece, fewest, most);
            skip(reader, "?"); // laziness changes which match is found, not whether one is
        }
        pieces[count++] = piece;
    }
    return term_chain(reader->grammar, pieces, count);
}

// A sequence, and whatever may follow it in the text.
static Term read_open_ended(Reader *reader) {
    Term term = read_sequence(reader);
    return skip(reader, "$") ? term : term_then(reader->grammar, term, TERM_ANYTHING);
}

static Term read_anchored(Reader *reader) {
    Grammar *grammar = reader->grammar;
    if (!skip(reader, "^")) {
        return term_then(grammar, TERM_ANYTHING, read_open_ended(reader));
    }
    Term wanted = TERM_ANYTHING;
    Term unwanted = TERM_NEVER;
    for (;;) {
        if (skip(reader, "(?=")) {
            wanted = term_both(grammar, wanted, read_group(reader, read_open_ended));
        } else if (skip(reader, "(?!")) {
            unwanted = term_either(grammar, unwanted, read_group(reader, read_open_ended));
        } else {
            return term_except(grammar, term_both(grammar, read_open_ended(reader), wanted), unwanted);
        }
    }
}

static Term read_choice(Reader *reader, Term read_branch(Reader *reader)) {
    size_t mark = choice_open(reader->grammar);
    do {
        choice_push(reader->grammar, read_branch(reader));
    } while (skip(reader, "|"));
    if (reader->at < reader->end && !sees(reader, ")")) {
        refuse(reader, "a '$' that is not at the end");
    }
    return choice_close(reader->grammar, mark);
}

bool pattern_compile(Grammar *grammar, const char *pattern, size_t length, Term *term, Error *error) {
    if (length > PATTERN_MAX_SIZE) {
        return error_set(error, ERROR_UNSUPPORTED, "it is longer than %d bytes", PATTERN_MAX_SIZE);
    }
    Reader reader = {.grammar = grammar, .at = pattern, .end = pattern + length};
    *term = read_choice(&reader, read_anchored);
    if (reader.at < reader.end) {
        refuse(&reader, "a ')' that closes nothing");
    }
    return reader.fault == NULL || error_set(error, ERROR_UNSUPPORTED, "it holds %s", reader.fault);
}
