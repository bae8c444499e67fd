#include "engine/guide.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/numbers.h"

bool guide_init(Guide *guide, const Grammar *grammar, int vocabulary, int most_guesses, Error *error) {
    if (grammar == NULL) {
        return true;
    }
    guide->words = (size_t)divide_up(vocabulary, 32);
    guide->masks = memory_allocate(guide->words * (size_t)(1 + most_guesses), sizeof(uint32_t), error);
    guide->grammar = guide->masks != NULL ? grammar_copy(grammar, error) : NULL;
    if (guide->grammar == NULL) {
        return false;
    }
    guide->state = grammar_start(guide->grammar);
    grammar_mask(guide->grammar, guide->state, guide->masks);
    return guide_check(guide, error);
}

void guide_free(Guide *guide) {
    grammar_free(guide->grammar);
    free(guide->masks);
}

// Gives the state after `token`, and makes its mask.
static GrammarState follow(Guide *guide, GrammarState state, int32_t token, uint32_t *mask) {
    double start = clock_seconds();
    state = grammar_advance(guide->grammar, state, token);
    grammar_mask(guide->grammar, state, mask);
    guide->seconds += clock_seconds() - start;
    return state;
}

void guide_advance(Guide *guide, int32_t token) {
    if (guide->grammar != NULL) {
        guide->state = follow(guide, guide->state, token, guide->masks);
    }
}

bool guide_guess(Guide *guide, int guess, int32_t token, const uint32_t **allowed) {
    if (guide->grammar == NULL) {
        return true;
    }
    uint32_t *mask = guide->masks + guide->words * (size_t)(1 + guess);
    guide->ahead = follow(guide, guess == 0 ? guide->state : guide->ahead, token, mask);
    if (guide->ahead.term == 0) {
        return false;
    }
    *allowed = mask;
    return true;
}

bool guide_check(const Guide *guide, Error *error) {
    return guide->grammar == NULL || grammar_check(guide->grammar, error);
}
