// Derivatives, and the search that tells whether an intersection has a sentence.
#include "base/numbers.h"
#include "base/random.h"
#include "text/grammar/store.h"

static const Derivative NOTHING = {TERM_NEVER, 0, LAST_CHARACTER};

// Derives one part of a term. The whole is the same only for those characters for which each part is.
static Term derive_part(Grammar *grammar, Term part, int32_t character, Derivative *whole) {
    Derivative next = term_derive(grammar, part, character);
    whole->first = max_int(whole->first, next.first);
    whole->last = min_int(whole->last, next.last);
    return next.term;
}

static Derivative derive_range(int32_t first, int32_t last, int32_t character) {
    if (character < first) {
        return (Derivative){TERM_NEVER, 0, first - 1};
    }
    return character > last ? (Derivative){TERM_NEVER, last + 1, LAST_CHARACTER}
                            : (Derivative){TERM_EMPTY, first, last};
}

static Derivative derive_multiple(Grammar *grammar, Node node, int32_t character) {
    Derivative digit = derive_range('0', '9', character);
    if (digit.term == TERM_NEVER) {
        return digit;
    }
    node.b = (node.b * 10 + character - '0') % node.a;
    node.complete = node.b == 0;
    return (Derivative){term_intern(grammar, node), character, character};
}

static Term derive_either(Grammar *grammar, Term list, int32_t character, Derivative *whole) {
    size_t mark = choice_open(grammar);
    for (; grammar->nodes[list].kind == NODE_EITHER && grammar_spend(grammar, 1);
         list = grammar->nodes[list].b) {
        choice_push(grammar, derive_part(grammar, grammar->nodes[list].a, character, whole));
    }
    choice_push(grammar, derive_part(grammar, list, character, whole));
    return choice_close(grammar, mark);
}

static Term derive_both_unchecked(Grammar *grammar, Node node, int32_t character, Derivative *whole) {
    Term first = derive_part(grammar, node.a, character, whole);
    return first == TERM_NEVER
               ? TERM_NEVER
               : term_both_unchecked(grammar, first, derive_part(grammar, node.b, character, whole));
}

// (x y) z becomes x (y z). What is yet to come then lies in one shared tail, and a character costs the same
// however deep in a document it stands.
static Node lean_right(Grammar *grammar, Node node) {
    for (Node head = grammar->nodes[node.a]; head.kind == NODE_THEN; head = grammar->nodes[node.a]) {
        node.a = head.a;
        node.b = term_then(grammar, head.b, node.b);
    }
    return node;
}

static Term derive_compound(Grammar *grammar, Term term, int32_t character, Derivative *whole) {
    Node node = grammar->nodes[term];
    Term next = TERM_NEVER;
    switch (node.kind) {
    case NODE_THEN:
        node = lean_right(grammar, node);
        next = term_then(grammar, derive_part(grammar, node.a, character, whole), node.b);
        return grammar->nodes[node.a].complete
                   ? term_either(grammar, next, derive_part(grammar, node.b, character, whole))
                   : next;
    case NODE_EITHER:
        return derive_either(grammar, term, character, whole);
    case NODE_REPEAT:
        next = derive_part(grammar, node.a, character, whole);
        return next == TERM_NEVER ? TERM_NEVER
                                  : term_then(grammar, next,
                                              term_repeat(grammar, node.a, max_int(node.b - 1, 0),
                                                          node.c - (node.c != UNBOUNDED)));
    case NODE_BOTH:
        return term_checked(grammar, derive_both_unchecked(grammar, node, character, whole));
    case NODE_NOT:
        return term_not(grammar, derive_part(grammar, node.a, character, whole));
    case NODE_MEMBERS:
        return derive_part(grammar, members_next(grammar, term), character, whole);
    case NODE_RULE:
        return node.note == RULE_UNDEFINED
                   ? grammar_fail(grammar, ERROR_UNSUPPORTED,
                                  "'enum' or 'const' in a recursion cannot be enforced")
                   : derive_part(grammar, node.note, character, whole);
    default:
        return TERM_NEVER;
    }
}

Derivative term_derive(Grammar *grammar, Term term, int32_t character) {
    Node node = grammar->nodes[term];
    if (node.kind == NODE_RANGE) {
        return derive_range(node.a, node.b, character);
    }
    if (node.kind == NODE_CONSTANT) {
        return NOTHING;
    }
    // Few terms tell apart the characters beyond ASCII, so those share a place.
    uint64_t key = (uint64_t)term << 8 | (uint64_t)min_int(character, 0x80);
    Memo *memo = &grammar->memos[(key * RANDOM_STRIDE >> 40) % MEMO_SIZE];
    if (memo->of == term && memo->derivative.first <= character && character <= memo->derivative.last) {
        return memo->derivative;
    }
    if (grammar->depth == GRAMMAR_MAX_DEPTH) {
        grammar_fail(grammar, ERROR_UNSUPPORTED, "the schema is too intricate: it nests too deeply");
    }
    if (!grammar_spend(grammar, 1)) {
        return NOTHING;
    }
    grammar->depth++;
    Derivative whole = NOTHING;
    if (node.kind == NODE_QUOTED) {
        whole = quoted_derive(grammar, node, character);
    } else if (node.kind == NODE_MULTIPLE) {
        whole = derive_multiple(grammar, node, character);
    } else {
        whole.term = derive_compound(grammar, term, character, &whole);
    }
    grammar->depth--;
    *memo = (Memo){term, whole};
    return whole;
}

bool term_can_begin(Grammar *grammar, Term term, int32_t first, int32_t last) {
    while (first <= last) {
        Derivative next = term_derive(grammar, term, first);
        if (next.term != TERM_NEVER) {
            return true;
        }
        first = next.last + 1;
    }
    return false;
}

bool term_matches(Grammar *grammar, Term term, const char *text) {
    for (; *text != '\0'; text++) {
        term = term_derive(grammar, term, (unsigned char)*text).term;
    }
    return grammar->nodes[term].complete;
}

// ---- Searching for a sentence, shortest first ----

typedef struct Visit {
    Term term;
    int from; // the visit that led here, or -1
} Visit;

static Life life_of(const Grammar *grammar, Term term) {
    const Node *node = &grammar->nodes[term];
    if (node->kind == NODE_BOTH && !node->complete) {
        return node->life;
    }
    return term == TERM_NEVER ? LIFE_NONE : LIFE_SOME;
}

// Queues the derivatives of one visit that are new to the search. True if one is known to have a sentence.
static bool visit_derivatives(Grammar *grammar, Buffer *queue, int from, int32_t search) {
    Node node = grammar->nodes[((const Visit *)queue->data)[from].term];
    for (int32_t character = 0; character <= LAST_CHARACTER && grammar_spend(grammar, 1);) {
        Derivative next = NOTHING;
        Term term = derive_both_unchecked(grammar, node, character, &next);
        Life life = life_of(grammar, term);
        if (life == LIFE_SOME) {
            return true;
        }
        if (life == LIFE_UNKNOWN && grammar->nodes[term].note != search) {
            grammar->nodes[term].note = search;
            buffer_append(queue, &(Visit){term, from}, sizeof(Visit));
        }
        character = next.last + 1;
    }
    return false;
}

static void search_life(Grammar *grammar, Term term) {
    int32_t search = ++grammar->searches;
    Buffer queue = {0};
    buffer_append(&queue, &(Visit){term, -1}, sizeof(Visit));
    int at = 0;
    bool found = false;
    while (!found && at < (int)(queue.length / sizeof(Visit))) {
        found = visit_derivatives(grammar, &queue, at++, search);
    }
    (void)buffer_check(&queue, &grammar->fault);
    // A success settles the way that led to it, and a failure all that was met.
    const Visit *visits = (const Visit *)queue.data;
    for (at--; at >= 0; at = found ? visits[at].from : at - 1) {
        grammar->nodes[visits[at].term].life = found ? LIFE_SOME : LIFE_NONE;
    }
    buffer_free(&queue);
}

Term term_checked(Grammar *grammar, Term term) {
    if (life_of(grammar, term) == LIFE_UNKNOWN) {
        search_life(grammar, term);
    }
    return life_of(grammar, term) == LIFE_SOME ? term : TERM_NEVER;
}
