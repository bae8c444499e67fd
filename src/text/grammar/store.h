// The inside of a grammar. Private to this folder.
#pragma once

#include "base/buffer.h"
#include "text/grammar/term.h"

enum {
    GRAMMAR_MAX_TERMS = 1 << 22,
    GRAMMAR_MAX_DEPTH = 1000,      // of terms within terms, where a character is matched
    GRAMMAR_BUILD_STEPS = 1 << 24, // for all of the building
    GRAMMAR_TOKEN_STEPS = 1 << 22, // for one mask, or one token
    MEMO_SIZE = 1 << 15,
    RULE_UNDEFINED = -1,
};

typedef enum NodeKind {
    NODE_CONSTANT,
    NODE_RANGE,  // the characters from a to b
    NODE_THEN,   // a, then b
    NODE_EITHER, // a or b; a list that goes on in b, ascending
    NODE_REPEAT, // a, from b to c times
    NODE_BOTH,   // a and b
    NODE_NOT,    // all but a; only ever inside a NODE_BOTH
    NODE_QUOTED, // the rest of a JSON string with contents a, c characters into an escape whose digits are b
    NODE_MULTIPLE, // digits that bring the remainder b, modulo a, to 0
    NODE_MEMBERS,  // the rest of shape a, after c members, of which b lists the named ones
    NODE_SEEN,     // no term, but such a list: member a, the list b, and c required members still to come
    NODE_RULE,     // the a-th rule
} NodeKind;

typedef enum Life {
    LIFE_UNKNOWN,
    LIFE_SOME, // it has a sentence
    LIFE_NONE,
} Life;

typedef struct Node {
    uint8_t kind;
    bool complete; // it takes the empty text
    uint8_t life;  // of a NODE_BOTH
    int32_t a;
    int32_t b;
    int32_t c;
    int32_t note; // a rule's body; members' next choice, once known; the last search that met a NODE_BOTH
} Node;

typedef struct StoredShape {
    Shape shape;
    int first_member;
} StoredShape;

// What follows a character, and the characters around it for which the same follows.
typedef struct Derivative {
    Term term;
    int32_t first;
    int32_t last;
} Derivative;

typedef struct Memo {
    Term of;
    Derivative derivative;
} Memo;

typedef struct MaskCache MaskCache;

// Owns everything but the index.
struct Grammar {
    const TokenIndex *index;
    Term start;
    Node *nodes;
    int node_count;
    int node_capacity;
    Term *table;    // twice that capacity, open addressing; 0 is a free place
    Buffer shapes;  // of StoredShape
    Buffer members; // of ShapeMember
    Buffer stack;   // of Term: the open choices
    int rule_count;
    int checked_rules; // so many rules, and the terms below `checked_terms`, are known to have an end
    Term checked_terms;

    Memo *memos; // a newer derivative takes the place of an older
    MaskCache *masks;
    int32_t searches;
    int depth;
    int64_t steps_left;
    Error fault;
};

static inline bool grammar_has_failed(const Grammar *grammar) {
    return grammar->fault.kind != ERROR_NONE;
}

// Keeps the first reason only. Gives TERM_NEVER.
Term grammar_fail(Grammar *grammar, ErrorKind kind, const char *reason);

// False if the steps have run out, or anything else has failed.
bool grammar_spend(Grammar *grammar, int64_t steps);

// The one term with this node's kind and operands. Moves `grammar->nodes`.
Term term_intern(Grammar *grammar, Node node);

// Like term_both, but the result may have no sentence.
Term term_both_unchecked(Grammar *grammar, Term first, Term second);
Term term_not(Grammar *grammar, Term term);

// TERM_NEVER if `term` has no sentence, or else `term`.
Term term_checked(Grammar *grammar, Term term);

Derivative term_derive(Grammar *grammar, Term term, int32_t character);
Derivative quoted_derive(Grammar *grammar, Node node, int32_t character);

// What a NODE_MEMBERS may go on with, its end aside.
Term members_next(Grammar *grammar, Term members);

// Whether all required members of a NODE_MEMBERS are marked in `can_end`, which has a flag for each term.
bool members_can_end(const Grammar *grammar, Node node, const bool *can_end);

MaskCache *mask_cache_create(const TokenIndex *index, Error *error);
void mask_cache_free(MaskCache *cache);
