#include "engine/draft/widths.h"

#include <stddef.h>

// The offer whose next guess is the likeliest, or NULL if none has another.
static Offer *likeliest(Offer *offers, int count) {
    Offer *best = NULL;
    for (Offer *offer = offers; offer < offers + count; offer++) {
        if (offer->width < offer->count &&
            (best == NULL || offer->chances[offer->width] > best->chances[best->width])) {
            best = offer;
        }
    }
    return best;
}

// Hands out up to `rows` rows, each to the likeliest guess. Returns how many of them it was best to stop at.
// Cost is a staircase, so a row that does not pay may be followed by some that do.
static int hand_out(Offer *offers, int count, const StepCosts *costs, int plain_rows, int rows) {
    for (int index = 0; index < count; index++) {
        offers[index].width = 0;
    }
    double tokens = plain_rows;
    double best_speed = tokens / costs_of(costs, plain_rows);
    int best_rows = 0;
    Offer *offer = NULL;
    for (int given = 1; given <= rows && (offer = likeliest(offers, count)) != NULL; given++) {
        tokens += offer->chances[offer->width++];
        double speed = tokens / costs_of(costs, plain_rows + given);
        if (speed >= best_speed) {
            best_speed = speed;
            best_rows = given;
        }
    }
    return best_rows;
}

void widths_choose(Offer *offers, int count, const StepCosts *costs, int plain_rows, int spare_rows) {
    int rows = hand_out(offers, count, costs, plain_rows, spare_rows);
    hand_out(offers, count, costs, plain_rows, rows);
}
