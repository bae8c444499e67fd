#include "text/grammar/run.h"

#include "text/grammar/store.h"

enum {
    LIGHTEST_RUN = 100, // in the units of TokenIndex.weights
    HEAVY_SYMBOL = 50,  // likewise: a run that lacks one leaves much to the walk
    WIDEST_FRONT = 6,   // terms
    TERM_MIXED = -1,    // the characters of one symbol lead to different terms
};

// The symbols that lead from one term to another.
typedef struct Group {
    Term next;
    int weight;
    Symbols symbols;
} Group;

// The first is that of the symbols that may not follow, and may be empty.
typedef struct Groups {
    Group items[SYMBOL_COUNT];
    int count;
} Groups;

// Symbols are asked in their order, so the derivative that is `known` often holds for the next one too.
static Term derive_symbol(Grammar *grammar, Term term, int symbol, Derivative *known) {
    const int32_t *bounds = grammar->index->starts + symbol;
    *known = bounds[0] > known->last ? term_derive(grammar, term, bounds[0]) : *known;
    Term common = known->term;
    while (known->term == common && known->last < bounds[1] - 1) {
        *known = term_derive(grammar, term, known->last + 1);
    }
    return known->term == common ? common : TERM_MIXED;
}

static void sort_symbols(Grammar *grammar, Term term, Symbols symbols, Groups *groups) {
    groups->items[0] = (Group){.next = TERM_NEVER};
    groups->count = 1;
    Group *group = groups->items;
    Derivative known = {.last = -1};
    for (int symbol = SYMBOL_ODD + 1; symbol < SYMBOL_COUNT; symbol++) {
        Term next = symbols_hold(symbols, symbol) ? derive_symbol(grammar, term, symbol, &known) : TERM_MIXED;
        if (next == TERM_MIXED) {
            continue;
        }
        if (group->next != next) {
            for (group = groups->items; group < groups->items + groups->count && group->next != next;) {
                group++;
            }
        }
        if (group == groups->items + groups->count) {
            groups->items[groups->count++] = (Group){.next = next};
        }
        symbols_add(&group->symbols, symbol);
        group->weight += grammar->index->weights[symbol];
    }
}

// The weightiest group that may follow, or else the one that may not.
static const Group *best_group(const Groups *groups) {
    const Group *best = groups->items;
    for (int i = 1; i < groups->count; i++) {
        best = i == 1 || groups->items[i].weight > best->weight ? &groups->items[i] : best;
    }
    return best;
}

// Symbols that the grammar does not tell apart, for as far as a token reaches.
static Run find_even_run(Grammar *grammar, Term term) {
    Run run = {.term = term, .symbols = {{UINT64_MAX, UINT64_MAX}}};
    Groups groups;
    for (; run.length < LONGEST_RUN; run.length++) {
        sort_symbols(grammar, term, run.symbols, &groups);
        const Group *group = best_group(&groups);
        if (group->weight < LIGHTEST_RUN) {
            return (Run){.term = run.term};
        }
        run.symbols = group->symbols;
        if (group->next == TERM_NEVER || group->next == term) {
            run.length = group->next == term ? LONGEST_RUN : run.length;
            break;
        }
        term = group->next;
    }
    return run;
}

// The terms that texts of one length lead to.
typedef struct Front {
    Term terms[WIDEST_FRONT];
    int count;
} Front;

static bool front_holds(const Front *front, Term term) {
    for (int i = 0; i < front->count; i++) {
        if (front->terms[i] == term) {
            return true;
        }
    }
    return false;
}

// Adds where `symbols` lead from `term`. False if one may not follow, or there are too many places.
static bool advance_front(Grammar *grammar, Term term, Symbols symbols, Front *next) {
    Derivative known = {.last = -1};
    for (int symbol = SYMBOL_ODD + 1; symbol < SYMBOL_COUNT; symbol++) {
        if (!symbols_hold(symbols, symbol)) {
            continue;
        }
        Term after = derive_symbol(grammar, term, symbol, &known);
        if (!front_holds(next, after)) {
            if (after == TERM_NEVER || after == TERM_MIXED || next->count == WIDEST_FRONT) {
                return false;
            }
            next->terms[next->count++] = after;
        }
    }
    return true;
}

// Whether every text of `symbols` may follow, although the grammar tells them apart, as one does that looks
// for a word.
static bool takes_any_text(Grammar *grammar, Term term, Symbols symbols) {
    Front front = {{term}, 1};
    bool is_new = true;
    for (int length = 0; is_new && length < LONGEST_RUN; length++) {
        Front next = {0};
        for (int i = 0; i < front.count; i++) {
            if (!advance_front(grammar, front.terms[i], symbols, &next)) {
                return false;
            }
        }
        is_new = false;
        for (int i = 0; i < next.count; i++) {
            is_new |= !front_holds(&front, next.terms[i]);
        }
        front = next;
    }
    return true;
}

Run run_find(Grammar *grammar, Term term) {
    Run run = find_even_run(grammar, term);
    Symbols wider = run.symbols;
    Derivative known = {.last = -1};
    for (int symbol = SYMBOL_ODD + 1; run.length == LONGEST_RUN && symbol < SYMBOL_COUNT; symbol++) {
        if (grammar->index->weights[symbol] >= HEAVY_SYMBOL && !symbols_hold(wider, symbol) &&
            derive_symbol(grammar, term, symbol, &known) > TERM_NEVER) {
            symbols_add(&wider, symbol);
        }
    }
    if (!symbols_within(wider, run.symbols) && takes_any_text(grammar, term, wider)) {
        run.symbols = wider;
    }
    return run;
}
