// Making terms. Each is brought to a simple form, so that a loop's derivatives come back to the same number.
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/utf8.h"
#include "text/grammar/store.h"

static bool is_complete(const Grammar *grammar, Term term) {
    return grammar->nodes[term].complete;
}

Term term_range(Grammar *grammar, int32_t first, int32_t last) {
    return first > last ? TERM_NEVER
                        : term_intern(grammar, (Node){.kind = NODE_RANGE, .a = first, .b = last});
}

Term term_then(Grammar *grammar, Term first, Term second) {
    if (first == TERM_NEVER || second == TERM_NEVER) {
        return TERM_NEVER;
    }
    if (first == TERM_EMPTY || second == TERM_EMPTY) {
        return first == TERM_EMPTY ? second : first;
    }
    bool complete = is_complete(grammar, first) && is_complete(grammar, second);
    return term_intern(grammar, (Node){.kind = NODE_THEN, .complete = complete, .a = first, .b = second});
}

Term term_chain(Grammar *grammar, const Term *terms, size_t count) {
    Term chain = TERM_EMPTY;
    while (count > 0) {
        chain = term_then(grammar, terms[--count], chain);
    }
    return chain;
}

Term term_bytes(Grammar *grammar, const char *text, size_t length) {
    Term chain = TERM_EMPTY;
    while (length > 0) {
        size_t start = length - 1;
        while (start > 0 && (text[start] & 0xc0) == 0x80) {
            start--;
        }
        int32_t character = 0;
        if (utf8_decode(text + start, length - start, &character) != length - start) {
            return TERM_NEVER;
        }
        chain = term_then(grammar, term_range(grammar, character, character), chain);
        length = start;
    }
    return chain;
}

Term term_text(Grammar *grammar, const char *text) {
    return term_bytes(grammar, text, strlen(text));
}

Term term_holding(Grammar *grammar, const char *text) {
    return term_sequence(grammar, TERM_ANYTHING, term_text(grammar, text), TERM_ANYTHING);
}

// ---- Choices ----

size_t choice_open(const Grammar *grammar) {
    return grammar->stack.length;
}

void choice_push(Grammar *grammar, Term term) {
    for (; grammar->nodes[term].kind == NODE_EITHER; term = grammar->nodes[term].b) {
        buffer_append(&grammar->stack, &grammar->nodes[term].a, sizeof term);
    }
    if (term != TERM_NEVER) {
        buffer_append(&grammar->stack, &term, sizeof term);
    }
}

static int compare_terms(const void *first, const void *second) {
    return *(const Term *)first - *(const Term *)second;
}

Term choice_close(Grammar *grammar, size_t mark) {
    size_t count = (grammar->stack.length - mark) / sizeof(Term);
    if (!buffer_check(&grammar->stack, &grammar->fault) || count == 0) {
        return TERM_NEVER;
    }
    Term *terms = (Term *)(grammar->stack.data + mark);
    if (count > 1 && grammar_spend(grammar, (int64_t)count)) {
        qsort(terms, count, sizeof *terms, compare_terms);
    }
    Term list = terms[count - 1];
    for (size_t i = count - 1; i-- > 0;) {
        bool complete = is_complete(grammar, terms[i]) || is_complete(grammar, list);
        if (terms[i] == TERM_ANYTHING) {
            list = TERM_ANYTHING;
            break;
        }
        if (terms[i] != terms[i + 1]) {
            list = term_intern(grammar,
                               (Node){.kind = NODE_EITHER, .complete = complete, .a = terms[i], .b = list});
        }
    }
    buffer_truncate(&grammar->stack, mark);
    return list;
}

Term term_either(Grammar *grammar, Term first, Term second) {
    if (first == TERM_NEVER || second == TERM_NEVER) {
        return first == TERM_NEVER ? second : first;
    }
    size_t mark = choice_open(grammar);
    choice_push(grammar, first);
    choice_push(grammar, second);
    return choice_close(grammar, mark);
}

Term term_optional(Grammar *grammar, Term term) {
    return term_either(grammar, TERM_EMPTY, term);
}

Term term_other_characters(Grammar *grammar, Term set) {
    size_t mark = choice_open(grammar);
    for (int32_t character = 0; character <= LAST_CHARACTER;) {
        Derivative next = term_derive(grammar, set, character);
        if (next.term == TERM_NEVER) {
            choice_push(grammar, term_range(grammar, character, next.last));
        }
        character = next.last + 1;
    }
    return choice_close(grammar, mark);
}

// ---- Repeating and intersecting ----

Term term_repeat(Grammar *grammar, Term term, int32_t fewest, int32_t most) {
    if (fewest > most || (term == TERM_NEVER && fewest > 0)) {
        return TERM_NEVER;
    }
    if (most == 0 || term == TERM_NEVER || term == TERM_EMPTY) {
        return TERM_EMPTY;
    }
    if (fewest == 1 && most == 1) {
        return term;
    }
    fewest = is_complete(grammar, term) ? 0 : fewest;
    return term_intern(
        grammar, (Node){.kind = NODE_REPEAT, .complete = fewest == 0, .a = term, .b = fewest, .c = most});
}

Term term_not(Grammar *grammar, Term term) {
    if (term == TERM_NEVER || term == TERM_ANYTHING) {
        return term == TERM_NEVER ? TERM_ANYTHING : TERM_NEVER;
    }
    return term_intern(grammar, (Node){.kind = NODE_NOT, .complete = !is_complete(grammar, term), .a = term});
}

Term term_both_unchecked(Grammar *grammar, Term first, Term second) {
    if (first == TERM_NEVER || second == TERM_NEVER) {
        return TERM_NEVER;
    }
    // Only `second` can be a NODE_NOT, which may have no sentence and so must not get out.
    if (second == TERM_ANYTHING || first == second) {
        return first;
    }
    if (first == TERM_ANYTHING && grammar->nodes[second].kind != NODE_NOT) {
        return second;
    }
    bool complete = is_complete(grammar, first) && is_complete(grammar, second);
    return term_intern(grammar, (Node){.kind = NODE_BOTH, .complete = complete, .a = first, .b = second});
}

Term term_both(Grammar *grammar, Term first, Term second) {
    return term_checked(grammar, term_both_unchecked(grammar, first, second));
}

Term term_except(Grammar *grammar, Term term, Term unwanted) {
    return term_both(grammar, term, term_not(grammar, unwanted));
}

Term term_multiple(Grammar *grammar, int32_t divisor) {
    return term_intern(grammar, (Node){.kind = NODE_MULTIPLE, .complete = true, .a = divisor});
}

// ---- Rules ----

Term rule_declare(Grammar *grammar) {
    return term_intern(grammar,
                       (Node){.kind = NODE_RULE, .a = grammar->rule_count++, .note = RULE_UNDEFINED});
}

void rule_define(Grammar *grammar, Term rule, Term body) {
    grammar->nodes[rule].note = body;
}

static bool node_can_end(const Grammar *grammar, Node node, const bool *can_end) {
    switch (node.kind) {
    case NODE_CONSTANT:
        return false;
    case NODE_THEN:
        return can_end[node.a] && can_end[node.b];
    case NODE_EITHER:
        return can_end[node.a] || can_end[node.b];
    case NODE_REPEAT:
        return can_end[node.a];
    case NODE_MEMBERS:
        return members_can_end(grammar, node, can_end);
    case NODE_RULE:
        return node.note != RULE_UNDEFINED && can_end[node.note];
    default:
        return true;
    }
}

bool rules_can_end(Grammar *grammar) {
    bool *can_end = memory_allocate((size_t)grammar->node_count, sizeof *can_end, &grammar->fault);
    int endless = grammar->rule_count - grammar->checked_rules;
    for (Term term = TERM_EMPTY; can_end != NULL && term < grammar->checked_terms; term++) {
        can_end[term] = true;
    }
    for (bool changed = can_end != NULL; changed && endless > 0;) {
        changed = false;
        for (Term term = grammar->checked_terms; term < grammar->node_count && grammar_spend(grammar, 1);
             term++) {
            Node node = grammar->nodes[term];
            if (!can_end[term] && (node.complete || node_can_end(grammar, node, can_end))) {
                can_end[term] = true;
                changed = true;
                endless -= node.kind == NODE_RULE;
            }
        }
    }
    free(can_end);
    grammar->checked_rules = grammar->rule_count;
    grammar->checked_terms = grammar->node_count;
    return endless == 0;
}
