// Before each step: asks the drafters, and decides for each reply whose guesses are checked, and how many.
//
// Timing decides only how many rows are checked, which changes no result.
#pragma once

#include "engine/draft/odds.h"
#include "engine/draft/widths.h"
#include "engine/sequence.h"

enum {
    MOST_DRAFTERS = 2
};

typedef struct Lane Lane;

// Owns its arrays, and must not be moved.
typedef struct Guesser {
    Drafter lookup;
    Drafter *drafters[MOST_DRAFTERS]; // borrowed; the cheapest first
    int drafter_count;
    bool looks_up;
    bool checks_all; // whether it pays or not
    StepLimits limits;
    StepCosts costs;
    Lane *lanes; // [slot]

    // Of the sequences that may guess in the coming step.
    Sequence **sequences;
    Offer *offers;
    DraftOrder *orders;
    Draft *drafts;
} Guesser;

// The caller frees the zeroed `guesser` whether or not this succeeds.
bool guesser_init(Guesser *guesser, const Runtime *runtime, const DraftOptions *options, Error *error);
void guesser_free(Guesser *guesser);

// Sets the guesses of each running sequence, which may be none. False means that the device failed.
bool guesser_plan(Guesser *guesser, const SequenceQueue *running, Error *error);

// Follows each step. `followers` are as in Drafter.observe.
bool guesser_observe(Guesser *guesser, const Step *step, const int32_t *followers, double seconds,
                     Error *error);
