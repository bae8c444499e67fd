// From terms to tokens.
//
// A mask is made by walking the tree of tokens and leaving each branch that the grammar refuses. That alone
// is slow inside a string, where it refuses next to nothing. But such a place has a run: a set of symbols
// that it does not tell apart, for as far as a token reaches. A token of those symbols is judged by its
// length alone, so the walk only visits the few others.
#include <stdlib.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "text/grammar/run.h"
#include "text/grammar/store.h"

enum {
    KEPT_MASKS = 32,
    KEPT_SETS = 8,
    KEPT_RUNS = 1024,
    WORTH_A_RUN = 48, // tokens under a branch
};

struct MaskCache {
    Run runs[KEPT_RUNS];
    Term terms[KEPT_MASKS];
    Symbols sets[KEPT_SETS];
    unsigned next_mask;
    unsigned next_set;
    uint32_t *masks;     // one for each of `terms`
    uint32_t *outsiders; // for each of `sets`, the tokens that hold another symbol
};

MaskCache *mask_cache_create(const TokenIndex *index, Error *error) {
    MaskCache *cache = memory_allocate(1, sizeof *cache, error);
    uint32_t *words = memory_allocate((KEPT_MASKS + KEPT_SETS) * index->words, sizeof *words, error);
    if (cache == NULL || words == NULL) {
        free(cache);
        free(words);
        return NULL;
    }
    cache->masks = words;
    cache->outsiders = words + KEPT_MASKS * index->words;
    return cache;
}

void mask_cache_free(MaskCache *cache) {
    if (cache != NULL) {
        free(cache->masks);
        free(cache);
    }
}

// ---- Bytes ----

// Takes a byte beyond ASCII, or any byte in the middle of a character.
static GrammarState take_wide_byte(Grammar *grammar, GrammarState state, uint8_t byte) {
    static const int32_t SMALLEST[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    uint8_t lead = state.held_count > 0 ? state.held[0] : byte;
    if (lead < 0xc2 || lead > 0xf4 || (state.held_count > 0 && (byte & 0xc0) != 0x80)) {
        return (GrammarState){0};
    }
    int size = 2 + (lead >= 0xe0) + (lead >= 0xf0);
    int32_t bits = lead & 0x7f >> size;
    for (int i = 1; i <= state.held_count; i++) {
        bits = bits << 6 | ((i < state.held_count ? state.held[i] : byte) & 0x3f);
    }
    int open_bits = 6 * (size - state.held_count - 1);
    if (open_bits == 0) {
        return (GrammarState){.term = term_derive(grammar, state.term, bits).term};
    }
    // UTF-8 has no overlong forms and no surrogates.
    int32_t first = max_int(bits << open_bits, SMALLEST[size]);
    int32_t last = min_int(((bits + 1) << open_bits) - 1, lead == 0xed ? 0xd7ff : LAST_CHARACTER);
    state.held[state.held_count++] = byte;
    return term_can_begin(grammar, state.term, first, last) ? state : (GrammarState){0};
}

GrammarState grammar_advance(Grammar *grammar, GrammarState state, int32_t token) {
    size_t length = 0;
    const uint8_t *bytes = (const uint8_t *)tokenizer_bytes(grammar->index->tokenizer, token, &length);
    grammar->steps_left = GRAMMAR_TOKEN_STEPS;
    for (size_t i = 0; i < length; i++) {
        if (bytes[i] >= 0x80 || state.held_count > 0) {
            state = take_wide_byte(grammar, state, bytes[i]);
        } else {
            state.term = term_derive(grammar, state.term, bytes[i]).term;
        }
    }
    return token_is_text(grammar->index, token) ? state : (GrammarState){0};
}

// ---- Runs ----

// A run of no symbols, if none is known and a branch of so many tokens would not repay the search.
static Run run_of(Grammar *grammar, Term term, int token_count) {
    Run *kept = &grammar->masks->runs[term % KEPT_RUNS];
    if (kept->term != term && token_count >= WORTH_A_RUN) {
        *kept = run_find(grammar, term);
    }
    return kept->term == term ? *kept : (Run){0};
}

// Adds the tokens that hold one of the `count` symbols from `first` on that are not in `symbols`.
static void add_outsiders(const TokenIndex *index, Symbols symbols, int first, int count, uint32_t *mask) {
    int held = 0;
    for (int symbol = first; symbol < first + count; symbol++) {
        held += symbols_hold(symbols, symbol);
    }
    if (held == 0) {
        mask_unite(mask, index->holding + (size_t)((SYMBOL_COUNT + first) / count) * index->words,
                   index->words);
    } else if (held < count) {
        add_outsiders(index, symbols, first, count / 2, mask);
        add_outsiders(index, symbols, first + count / 2, count / 2, mask);
    }
}

// `symbols` is not empty.
static const uint32_t *outsiders_of(Grammar *grammar, Symbols symbols) {
    MaskCache *cache = grammar->masks;
    size_t words = grammar->index->words;
    for (size_t i = 0; i < KEPT_SETS; i++) {
        if (symbols_within(symbols, cache->sets[i]) && symbols_within(cache->sets[i], symbols)) {
            return cache->outsiders + i * words;
        }
    }
    size_t place = cache->next_set++ % KEPT_SETS;
    uint32_t *outsiders = memset(cache->outsiders + place * words, 0, words * sizeof *outsiders);
    cache->sets[place] = symbols;
    add_outsiders(grammar->index, symbols, 0, SYMBOL_COUNT, outsiders);
    return outsiders;
}

// ---- The walk ----

typedef struct Walk {
    Grammar *grammar;
    const TokenIndex *index;
    uint32_t *mask;
} Walk;

static void allow_fitting(const Walk *walk, const Branch *branch, int most_characters) {
    for (int place = branch->first; place < branch->end; place++) {
        if (walk->index->characters[place] <= most_characters) {
            mask_allow(walk->mask, walk->index->sorted[place]);
        }
    }
}

// The bytes down to `branch` hold `characters` whole ones and have led to `state`. Tokens that go on with
// `settled` symbols alone have been judged already.
static void walk_branch(const Walk *walk, const Branch *branch, GrammarState state, int characters,
                        Symbols settled) {
    const Branch *children = walk->index->branches + branch->children;
    int own_end = branch->child_count > 0 ? children->first : branch->end;
    for (int place = branch->first; place < own_end; place++) {
        mask_allow(walk->mask, walk->index->sorted[place]);
    }
    Run run = run_of(walk->grammar, state.term, branch->end - own_end);
    Derivative known = {.last = -1};
    for (const Branch *child = children; child < children + branch->child_count; child++) {
        if (symbols_within(child->symbols, settled)) {
            continue;
        }
        if (symbols_within(child->symbols, run.symbols)) {
            allow_fitting(walk, child, characters + run.length);
            continue;
        }
        GrammarState next = {0};
        if (child->byte >= 0x80 || state.held_count > 0) {
            next = take_wide_byte(walk->grammar, state, child->byte);
        } else {
            known = child->byte > known.last ? term_derive(walk->grammar, state.term, child->byte) : known;
            next.term = known.term;
        }
        if (next.term != TERM_NEVER) {
            bool stays = next.held_count > 0 || symbols_hold(settled, child->symbol);
            walk_branch(walk, child, next, characters + (next.held_count == 0),
                        stays ? settled : (Symbols){0});
        }
    }
}

static void make_mask(Grammar *grammar, GrammarState state, uint32_t *mask) {
    const TokenIndex *index = grammar->index;
    Walk walk = {grammar, index, mask};
    memset(mask, 0, index->words * sizeof *mask);
    if (state.held_count > 0) {
        // Only the tokens that begin with the rest of a character can follow.
        Branch root = index->branches[0];
        for (; root.child_count > 0 && index->branches[root.children].byte < 0x80; root.children++) {
            root.first = index->branches[root.children].end;
            root.child_count--;
        }
        while (root.child_count > 0 && index->branches[root.children + root.child_count - 1].byte >= 0xc0) {
            root.end = index->branches[root.children + --root.child_count].first;
        }
        walk_branch(&walk, &root, state, 0, (Symbols){0});
        return;
    }
    Run run = run_of(grammar, state.term, WORTH_A_RUN);
    if (run.length > 0) {
        const uint32_t *outsiders = outsiders_of(grammar, run.symbols);
        const uint32_t *fitting = index->fitting + (size_t)run.length * index->words;
        for (size_t word = 0; word < index->words; word++) {
            mask[word] = fitting[word] & ~outsiders[word];
        }
    }
    walk_branch(&walk, index->branches, state, 0, run.symbols);
    int end_count = 0;
    const int32_t *ends = tokenizer_end_tokens(index->tokenizer, &end_count);
    for (int i = 0; i < end_count; i++) {
        if (grammar->nodes[state.term].complete && ends[i] < index->width) {
            mask_allow(mask, ends[i]);
        }
    }
}

void grammar_mask(Grammar *grammar, GrammarState state, uint32_t *mask) {
    MaskCache *cache = grammar->masks;
    size_t words = grammar->index->words;
    size_t place = 0;
    while (place < KEPT_MASKS && cache->terms[place] != state.term) {
        place++;
    }
    grammar->steps_left = GRAMMAR_TOKEN_STEPS;
    if (state.held_count > 0) {
        make_mask(grammar, state, mask);
    } else if (place < KEPT_MASKS) {
        memcpy(mask, cache->masks + place * words, words * sizeof *mask);
    } else {
        make_mask(grammar, state, mask);
        place = cache->next_mask++ % KEPT_MASKS;
        cache->terms[place] = state.term;
        memcpy(cache->masks + place * words, mask, words * sizeof *mask);
    }
    if (grammar_has_failed(grammar)) {
        memset(mask, 0, words * sizeof *mask);
    }
}
