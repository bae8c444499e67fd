// JSON's strings. Escapes are undone here, so that patterns and lengths see the characters that are meant.
#include <string.h>

#include "base/numbers.h"
#include "text/grammar/store.h"

// Places in the longest escape, \uD83D\uDC26.
enum {
    OUTSIDE = 0,
    AFTER_BACKSLASH = 1,
    FIRST_DIGITS = 2,
    SECOND_BACKSLASH = 6,
    SECOND_U = 7,
    SECOND_DIGITS = 8,
    PAIR_END = 12,
};

enum {
    HIGH_SURROGATE = 0xd800,
    LOW_SURROGATE = 0xdc00,
    PAST_SURROGATES = 0xe000,
};

static Term inside(Grammar *grammar, Term contents, int32_t digits, int place) {
    return contents == TERM_NEVER
               ? TERM_NEVER
               : term_intern(grammar, (Node){.kind = NODE_QUOTED, .a = contents, .b = digits, .c = place});
}

static Term after(Grammar *grammar, Term contents, int32_t character) {
    return inside(grammar, term_derive(grammar, contents, character).term, 0, OUTSIDE);
}

Term term_quoted(Grammar *grammar, Term contents) {
    return term_then(grammar, term_text(grammar, "\""), inside(grammar, contents, 0, OUTSIDE));
}

// Whether \u may spell a character from `first` to `last` that `contents` can begin with. A model whose own
// word is masked would otherwise go on in escapes, six tokens to the letter. Of the printable ASCII
// characters, only those are left that some writers of JSON do escape so.
static bool can_escape(Grammar *grammar, Term contents, int32_t first, int32_t last) {
    for (const char *sign = "\"&'<>\\"; *sign != '\0'; sign++) {
        if (first <= *sign && *sign <= last && term_can_begin(grammar, contents, *sign, *sign)) {
            return true;
        }
    }
    return term_can_begin(grammar, contents, first, min_int(last, ' ' - 1)) ||
           term_can_begin(grammar, contents, max_int(first, '~' + 1), last);
}

static int32_t join_pair(int32_t high, int32_t low) {
    return 0x10000 + (high - HIGH_SURROGATE) * 0x400 + (low - LOW_SURROGATE);
}

// `digits` are those of the first code unit so far.
static Term in_first_unit(Grammar *grammar, Term contents, int32_t digits, int place) {
    int open_bits = 4 * (SECOND_BACKSLASH - place);
    int32_t first = digits << open_bits;
    int32_t last = first + (1 << open_bits) - 1;
    if (open_bits == 0 && (first < HIGH_SURROGATE || first >= PAST_SURROGATES)) {
        return can_escape(grammar, contents, first, last) ? after(grammar, contents, first) : TERM_NEVER;
    }
    bool possible =
        can_escape(grammar, contents, first, min_int(last, HIGH_SURROGATE - 1)) ||
        term_can_begin(grammar, contents, max_int(first, PAST_SURROGATES), last) ||
        term_can_begin(grammar, contents, join_pair(max_int(first, HIGH_SURROGATE), LOW_SURROGATE),
                       join_pair(min_int(last, LOW_SURROGATE - 1), PAST_SURROGATES - 1));
    return possible ? inside(grammar, contents, digits, place) : TERM_NEVER;
}

// `digits` are the four of the first code unit, and those of the second so far.
static Term in_second_unit(Grammar *grammar, Term contents, uint32_t digits, int place) {
    int open_bits = 4 * (PAIR_END - place);
    int32_t high = (int32_t)(digits << open_bits >> 16);
    int32_t low = (int32_t)(digits << open_bits & 0xffff);
    int32_t first = join_pair(high, max_int(low, LOW_SURROGATE));
    int32_t last = join_pair(high, min_int(low + (1 << open_bits), PAST_SURROGATES) - 1);
    if (!term_can_begin(grammar, contents, first, last)) {
        return TERM_NEVER;
    }
    return open_bits == 0 ? after(grammar, contents, first)
                          : inside(grammar, contents, (int32_t)digits, place);
}

static Term derive_escape(Grammar *grammar, Node node, char character) {
    static const char NAMES[] = "\"\\/bfnrt";
    static const char DIGITS[] = "0123456789abcdef0123456789ABCDEF";
    if (node.c == AFTER_BACKSLASH) {
        const char *name = strchr(NAMES, character);
        if (name != NULL) {
            return after(grammar, node.a, "\"\\/\b\f\n\r\t"[name - NAMES]);
        }
        return character == 'u' && can_escape(grammar, node.a, 0, LAST_CHARACTER)
                   ? inside(grammar, node.a, 0, FIRST_DIGITS)
                   : TERM_NEVER;
    }
    if (node.c == SECOND_BACKSLASH || node.c == SECOND_U) {
        bool expected = character == (node.c == SECOND_U ? 'u' : '\\');
        return expected ? inside(grammar, node.a, node.b, node.c + 1) : TERM_NEVER;
    }
    const char *digit = strchr(DIGITS, character);
    if (digit == NULL) {
        return TERM_NEVER;
    }
    uint32_t digits = (uint32_t)node.b << 4 | (uint32_t)(digit - DIGITS) % 16;
    return node.c < SECOND_DIGITS ? in_first_unit(grammar, node.a, (int32_t)digits, node.c + 1)
                                  : in_second_unit(grammar, node.a, digits, node.c + 1);
}

Derivative quoted_derive(Grammar *grammar, Node node, int32_t character) {
    if (character < ' ') {
        return (Derivative){TERM_NEVER, 0, ' ' - 1};
    }
    if (node.c != OUTSIDE) {
        return character > 'u'
                   ? (Derivative){TERM_NEVER, 'u' + 1, LAST_CHARACTER}
                   : (Derivative){derive_escape(grammar, node, (char)character), character, character};
    }
    if (character == '"') {
        return (Derivative){grammar->nodes[node.a].complete ? TERM_EMPTY : TERM_NEVER, '"', '"'};
    }
    if (character == '\\') {
        bool goes_on =
            can_escape(grammar, node.a, 0, LAST_CHARACTER) || term_can_begin(grammar, node.a, '/', '/');
        return (Derivative){goes_on ? inside(grammar, node.a, 0, AFTER_BACKSLASH) : TERM_NEVER, '\\', '\\'};
    }
    Derivative next = term_derive(grammar, node.a, character);
    next.term = inside(grammar, next.term, 0, OUTSIDE);
    next.first = max_int(next.first, character > '\\' ? '\\' + 1 : character > '"' ? '"' + 1 : ' ');
    next.last = min_int(next.last, character < '"' ? '"' - 1 : character < '\\' ? '\\' - 1 : LAST_CHARACTER);
    return next;
}
