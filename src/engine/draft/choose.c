#include "engine/draft/choose.h"

#include "backend/noise.h"
#include "engine/draft/odds.h"

static const float USUAL_CHANCE = 0.75F; // of a guess that has yet to be made

// Keeps the best first. The penalties are those of the reply so far, without the draft's own guesses.
static Candidates penalize(const Candidates *candidates, const Penalties *penalties) {
    Candidates sorted = {0};
    for (int index = 0; index < candidates->count; index++) {
        int32_t token = candidates->tokens[index];
        float score = penalties_apply(penalties, token, candidates->scores[index]);
        if (!isfinite(score)) {
            continue;
        }
        int place = sorted.count++;
        for (; place > 0 && sorted.scores[place - 1] < score; place--) {
            sorted.tokens[place] = sorted.tokens[place - 1];
            sorted.scores[place] = sorted.scores[place - 1];
        }
        sorted.tokens[place] = token;
        sorted.scores[place] = score;
    }
    return sorted;
}

// How many are left by top-k, top-p and min-p. The scores are at the request's temperature, and the first is
// 0.
static int count_survivors(const Candidates *candidates, const SamplingSettings *settings) {
    int count =
        settings->top_k > 0 && settings->top_k < candidates->count ? settings->top_k : candidates->count;
    float total = 0;
    for (int index = 0; index < count; index++) {
        total += expf(candidates->scores[index]);
    }
    int kept = 1;
    float reached = 1;
    while (kept < count && reached < settings->top_p * total &&
           expf(candidates->scores[kept]) >= settings->min_p) {
        reached += expf(candidates->scores[kept++]);
    }
    return kept;
}

static void add_noise(Candidates *candidates, const Request *request, int place) {
    float best = candidates->scores[0];
    for (int index = 0; index < candidates->count; index++) {
        candidates->scores[index] = (candidates->scores[index] - best) / request->sampling.temperature;
    }
    candidates->count = count_survivors(candidates, &request->sampling);
    uint64_t key = noise_key(request->seed, request->choice, place);
    for (int index = 0; index < candidates->count; index++) {
        candidates->scores[index] += noise_gumbel(key, candidates->tokens[index]);
    }
}

bool choose_guess(const DraftOrder *order, Candidates candidates, Draft *draft) {
    candidates = penalize(&candidates, order->penalties);
    if (candidates.count == 0) {
        return false;
    }
    if (order->request->sampling.temperature > 0) {
        add_noise(&candidates, order->request, order->length + draft->count);
    }
    int best = 0;
    for (int index = 1; index < candidates.count; index++) {
        best = candidates.scores[index] > candidates.scores[best] ? index : best;
    }
    // The model meets the same noise, so it is the lead after the noise that a mistake has to overturn.
    float total = 0;
    for (int index = 0; index < candidates.count; index++) {
        total += expf(candidates.scores[index] - candidates.scores[best]);
    }
    draft->tokens[draft->count] = candidates.tokens[best];
    draft->chances[draft->count++] = 1 / total;
    return true;
}

bool next_guess_pays(const DraftOrder *order, const Draft *draft, float cost) {
    float chance = USUAL_CHANCE;
    for (int index = 0; index < draft->count; index++) {
        chance *= odds_correct(order->odds, draft->chances[index]);
    }
    return draft->count < order->most && (order->least_chance == 0 || chance > order->least_chance + cost);
}
