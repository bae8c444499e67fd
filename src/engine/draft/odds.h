// How often one drafter has lately been right in one reply, for each degree of sureness that it claims.
#pragma once

#include "engine/draft/drafter.h"

enum {
    ODDS_GRADES = 10
};

// Zeroed, it takes the drafter at its word.
struct Odds {
    float tries[ODDS_GRADES];
    float hits[ODDS_GRADES];
};

// The chance of a guess for which the drafter claims `chance`.
float odds_correct(const Odds *odds, float chance);

// `drawn` are the `count` tokens that came in the draft's place. A guess need not have been checked to be
// judged by them, so a drafter that is given no rows can still earn them back.
void odds_record(Odds *odds, const Draft *draft, const int32_t *drawn, int count);
