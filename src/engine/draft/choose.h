// How a drafter picks a guess among its best few tokens: as the model will draw at that place, with the
// request's penalties, settings and noise. It is then right whenever its scores are close to the model's
// logits.
#pragma once

#include "engine/draft/drafter.h"
#include "models/ranker.h"

// Adds the guess to the draft, with its chance. False if the request allows none of the candidates.
bool choose_guess(const DraftOrder *order, Candidates candidates, Draft *draft);

// The last token before the draft's next guess.
static inline int32_t token_before_guess(const DraftOrder *order, const Draft *draft) {
    return draft->count > 0 ? draft->tokens[draft->count - 1] : order->tokens[order->length - 1];
}

// For a drafter that pays for each guess: whether one more, at `cost` plain steps, is likely to earn them
// back.
bool next_guess_pays(const DraftOrder *order, const Draft *draft, float cost);
