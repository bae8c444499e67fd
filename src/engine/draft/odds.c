#include "engine/draft/odds.h"

#include "base/numbers.h"

static const float CLAIM_WEIGHT = 4; // in tries
static const float MEMORY = 0.97F;   // what is left of a try after the next

static int grade_of(float chance) {
    return (int)fminf(fmaxf(chance, 0) * ODDS_GRADES, ODDS_GRADES - 1);
}

float odds_correct(const Odds *odds, float chance) {
    int grade = grade_of(chance);
    return (odds->hits[grade] + CLAIM_WEIGHT * chance) / (odds->tries[grade] + CLAIM_WEIGHT);
}

void odds_record(Odds *odds, const Draft *draft, const int32_t *drawn, int count) {
    bool right = true;
    for (int index = 0; right && index < min_int(draft->count, count); index++) {
        int grade = grade_of(draft->chances[index]);
        right = draft->tokens[index] == drawn[index];
        odds->tries[grade] = odds->tries[grade] * MEMORY + 1;
        odds->hits[grade] = odds->hits[grade] * MEMORY + (right ? 1.0F : 0.0F);
    }
}
