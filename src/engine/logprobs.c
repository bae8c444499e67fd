#include "engine/logprobs.h"

#include <math.h>

// Tokens come in order, so a tie leaves the lower id ahead.
static void rank(Logprobs *result, int most, TokenLogprob candidate) {
    TokenLogprob *best = result->alternatives;
    if (result->alternative_count == most && (most == 0 || candidate.logprob <= best[most - 1].logprob)) {
        return;
    }
    result->alternative_count += result->alternative_count < most;
    int place = result->alternative_count - 1;
    for (; place > 0 && best[place - 1].logprob < candidate.logprob; place--) {
        best[place] = best[place - 1];
    }
    best[place] = candidate;
}

static float normalize(float logit, float largest, double log_total) {
    return logit > -INFINITY ? (float)((logit == largest ? 0 : (double)logit - largest) - log_total)
                             : -INFINITY;
}

Logprobs logprobs_of(const float *logits, int count, int32_t drawn, int alternative_count) {
    Logprobs result = {0};
    float largest = -INFINITY;
    for (int32_t token = 0; token < count; token++) {
        if (logits[token] > -INFINITY) {
            largest = logits[token] > largest ? logits[token] : largest;
            rank(&result, alternative_count, (TokenLogprob){token, logits[token]});
        }
    }
    double total = 0;
    for (int32_t token = 0; token < count; token++) {
        total += expf(normalize(logits[token], largest, 0));
    }
    double log_total = log(total);
    result.drawn = (TokenLogprob){drawn, normalize(logits[drawn], largest, log_total)};
    for (int index = 0; index < result.alternative_count; index++) {
        result.alternatives[index].logprob =
            normalize(result.alternatives[index].logprob, largest, log_total);
    }
    return result;
}
