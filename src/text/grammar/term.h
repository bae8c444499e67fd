// Terms: sets of texts, written as expressions over Unicode characters.
//
// What may follow a character in a term is again a term, its derivative (Brzozowski, 1964). So a term is both
// a grammar and a place in one, and a bound of half a million costs no more than a bound of five. Equal terms
// are one number. Every term but TERM_NEVER has a sentence: that is what keeps a reply out of dead ends.
//
// Nothing here reports failure. It gives TERM_NEVER from then on, and grammar_check says why.
#pragma once

#include <stddef.h>

#include "text/grammar.h"

typedef int32_t Term;

enum {
    TERM_NEVER,     // no text at all
    TERM_EMPTY,     // the text of no characters
    TERM_CHARACTER, // any one character
    TERM_ANYTHING,
};

enum {
    LAST_CHARACTER = 0x10ffff,
    UNBOUNDED = INT32_MAX,
    SHAPE_MAX_MEMBERS = 256,
};

Term term_range(Grammar *grammar, int32_t first, int32_t last);
Term term_bytes(Grammar *grammar, const char *text, size_t length);
Term term_text(Grammar *grammar, const char *text);
Term term_then(Grammar *grammar, Term first, Term second);
Term term_either(Grammar *grammar, Term first, Term second);
Term term_repeat(Grammar *grammar, Term term, int32_t fewest, int32_t most);
Term term_optional(Grammar *grammar, Term term);
Term term_both(Grammar *grammar, Term first, Term second);
Term term_except(Grammar *grammar, Term term, Term unwanted);

// The terms one after another.
#define term_sequence(grammar, ...)                                                                          \
    term_chain(grammar, (const Term[]){__VA_ARGS__}, sizeof((const Term[]){__VA_ARGS__}) / sizeof(Term))
Term term_chain(Grammar *grammar, const Term *terms, size_t count);

// A choice of many: take a mark, push each, and close. Choices may nest.
size_t choice_open(const Grammar *grammar);
void choice_push(Grammar *grammar, Term term);
Term choice_close(Grammar *grammar, size_t mark);

// Any text in which `text` occurs.
Term term_holding(Grammar *grammar, const char *text);

// The characters that are not in `set`, a term of single characters.
Term term_other_characters(Grammar *grammar, Term set);

// The JSON strings, with any escapes but needless ones such as \u0061, whose contents are in `contents`.
Term term_quoted(Grammar *grammar, Term contents);

// Runs of digits that spell a multiple of `divisor`.
Term term_multiple(Grammar *grammar, int32_t divisor);

typedef struct ShapeMember {
    Term term;
    bool required;
} ShapeMember;

// Members in any order, each at most once. Any number of `extra` may come once none that is required is left.
typedef struct Shape {
    int member_count;
    Term extra;
    Term separator;
    int32_t fewest;
    int32_t most;
} Shape;

Term term_members(Grammar *grammar, Shape shape, const ShapeMember *members);

// A name for a term that is yet to be built, so that it can contain itself. The term must not take the empty
// text, nor begin with its own name.
Term rule_declare(Grammar *grammar);
void rule_define(Grammar *grammar, Term rule, Term body);

// False if some rule that was declared since the last call can only go on for ever.
bool rules_can_end(Grammar *grammar);

bool term_matches(Grammar *grammar, Term term, const char *text);

// Whether a sentence begins with some character from `first` to `last`.
bool term_can_begin(Grammar *grammar, Term term, int32_t first, int32_t last);

void grammar_set_start(Grammar *grammar, Term start);
