// How many guesses of each sequence the next step checks: those that give the most tokens for its time.
#pragma once

#include "engine/draft/costs.h"
#include "engine/draft/drafter.h"

typedef struct Offer {
    int count;
    float chances[MOST_GUESSES]; // that each guess is kept, which takes all before it being right
    int width;                   // the answer: from 0 to count
} Offer;

// Without guesses the step has `plain_rows` rows, at least one, and there is room for `spare_rows` more.
void widths_choose(Offer *offers, int count, const StepCosts *costs, int plain_rows, int spare_rows);
