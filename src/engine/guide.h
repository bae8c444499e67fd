// Keeps one reply inside its grammar, by a mask for each token that is drawn. A zeroed Guide allows anything.
#pragma once

#include "text/grammar.h"

typedef struct Guide {
    Grammar *grammar;   // owned
    GrammarState state; // after the reply so far
    GrammarState ahead; // after the guesses so far
    uint32_t *masks;    // owned: that of the next token, then one for the token after each guess
    size_t words;       // in each
    double seconds;     // spent on masks since the first
} Guide;

// Copies `grammar`, which may be NULL. The caller frees the zeroed `guide` whether or not this succeeds.
bool guide_init(Guide *guide, const Grammar *grammar, int vocabulary, int most_guesses, Error *error);
void guide_free(Guide *guide);

// Takes the reply's next token.
void guide_advance(Guide *guide, int32_t token);

// Takes a step's guesses in order, from 0, and gives the mask for the token after each. The reply's own state
// stays as it is. False if the grammar forbids the guess, which then cannot be drawn either.
bool guide_guess(Guide *guide, int guess, int32_t token, const uint32_t **allowed);

// False if the grammar met one of its limits, and that is why no token is allowed.
bool guide_check(const Guide *guide, Error *error);
