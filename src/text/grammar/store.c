// A grammar's life, and the table that makes equal terms one.
#include "text/grammar/store.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "text/grammar/index.h"

enum {
    FIRST_CAPACITY = 1 << 12
};

Term grammar_fail(Grammar *grammar, ErrorKind kind, const char *reason) {
    if (!grammar_has_failed(grammar)) {
        error_write(&grammar->fault, kind, "%s", reason);
    }
    return TERM_NEVER;
}

bool grammar_spend(Grammar *grammar, int64_t steps) {
    grammar->steps_left -= steps;
    if (grammar->steps_left < 0) {
        grammar_fail(grammar, ERROR_UNSUPPORTED, "the schema is too intricate: it takes too many steps");
    }
    return !grammar_has_failed(grammar);
}

bool grammar_check(const Grammar *grammar, Error *error) {
    return !grammar_has_failed(grammar) ||
           error_set(error, grammar->fault.kind, "%s", grammar->fault.message);
}

// Where the node is in the table, or else where it belongs.
static Term *find_place(const Grammar *grammar, Node node) {
    uint64_t operands = (uint64_t)(uint32_t)node.a << 32 | (uint32_t)node.b;
    uint64_t hash = random_mix(operands + ((uint64_t)node.c << 8 | node.kind) * RANDOM_STRIDE);
    for (;; hash++) {
        Term *place = &grammar->table[hash & (2 * (size_t)grammar->node_capacity - 1)];
        const Node *known = &grammar->nodes[*place];
        if (*place == 0 ||
            (known->kind == node.kind && known->a == node.a && known->b == node.b && known->c == node.c)) {
            return place;
        }
    }
}

// Gives the grammar room for `capacity` nodes, and fills it from `source`.
static bool reserve(Grammar *grammar, const Node *source, int capacity, Error *error) {
    Node *nodes = memory_allocate((size_t)capacity, sizeof *nodes, error);
    Term *table = memory_allocate(2 * (size_t)capacity, sizeof *table, error);
    if (nodes == NULL || table == NULL) {
        free(nodes);
        free(table);
        return false;
    }
    memcpy(nodes, source, (size_t)grammar->node_count * sizeof *nodes);
    free(grammar->nodes);
    free(grammar->table);
    grammar->nodes = nodes;
    grammar->table = table;
    grammar->node_capacity = capacity;
    for (Term term = TERM_CHARACTER; term < grammar->node_count; term++) {
        *find_place(grammar, nodes[term]) = term;
    }
    return true;
}

Term term_intern(Grammar *grammar, Node node) {
    if (!grammar_spend(grammar, 1)) {
        return TERM_NEVER;
    }
    if (grammar->node_count == GRAMMAR_MAX_TERMS) {
        return grammar_fail(grammar, ERROR_UNSUPPORTED,
                            "the schema is too intricate: it takes too many states");
    }
    if (grammar->node_count == grammar->node_capacity &&
        !reserve(grammar, grammar->nodes, 2 * grammar->node_capacity, &grammar->fault)) {
        return TERM_NEVER;
    }
    Term *place = find_place(grammar, node);
    if (*place == 0) {
        *place = grammar->node_count++;
        grammar->nodes[*place] = node;
    }
    return *place;
}

static Grammar *allocate(const TokenIndex *index, const Node *nodes, int count, int capacity, Error *error) {
    Grammar *grammar = memory_allocate(1, sizeof *grammar, error);
    if (grammar == NULL) {
        return NULL;
    }
    grammar->index = index;
    grammar->node_count = count;
    grammar->steps_left = GRAMMAR_BUILD_STEPS;
    grammar->memos = memory_allocate(MEMO_SIZE, sizeof(Memo), error);
    grammar->masks = mask_cache_create(index, error);
    if (grammar->memos == NULL || grammar->masks == NULL || !reserve(grammar, nodes, capacity, error)) {
        grammar_free(grammar);
        return NULL;
    }
    return grammar;
}

Grammar *grammar_create(TokenIndex *index, Error *error) {
    static const Node FIRST[] = {
        [TERM_NEVER] = {.kind = NODE_CONSTANT},
        [TERM_EMPTY] = {.kind = NODE_CONSTANT, .complete = true},
        [TERM_CHARACTER] = {.kind = NODE_RANGE, .b = LAST_CHARACTER},
        [TERM_ANYTHING] = {.kind = NODE_REPEAT, .complete = true, .a = TERM_CHARACTER, .c = UNBOUNDED},
    };
    return token_index_prepare(index, error)
               ? allocate(index, FIRST, TERM_ANYTHING + 1, FIRST_CAPACITY, error)
               : NULL;
}

Grammar *grammar_copy(const Grammar *grammar, Error *error) {
    Grammar *copy =
        allocate(grammar->index, grammar->nodes, grammar->node_count, grammar->node_capacity, error);
    if (copy == NULL) {
        return NULL;
    }
    copy->start = grammar->start;
    copy->rule_count = grammar->rule_count;
    copy->checked_rules = grammar->checked_rules;
    copy->checked_terms = grammar->checked_terms;
    copy->searches = grammar->searches;
    copy->fault = grammar->fault;
    buffer_append(&copy->shapes, buffer_text(&grammar->shapes), grammar->shapes.length);
    buffer_append(&copy->members, buffer_text(&grammar->members), grammar->members.length);
    if (!buffer_check(&copy->shapes, error) || !buffer_check(&copy->members, error)) {
        grammar_free(copy);
        return NULL;
    }
    return copy;
}

void grammar_free(Grammar *grammar) {
    if (grammar == NULL) {
        return;
    }
    free(grammar->nodes);
    free(grammar->table);
    free(grammar->memos);
    buffer_free(&grammar->shapes);
    buffer_free(&grammar->members);
    buffer_free(&grammar->stack);
    mask_cache_free(grammar->masks);
    free(grammar);
}

void grammar_set_start(Grammar *grammar, Term start) {
    grammar->start = start;
}

GrammarState grammar_start(const Grammar *grammar) {
    return (GrammarState){.term = grammar->start};
}
