// The noise of sampling: a pure function of (seed, choice, index in the sequence, token).
//
// A token's draw therefore depends on nothing that batching, a draft or the cache could change.
#pragma once

#include <math.h>
#include <stdint.h>

#include "base/random.h"

// `index` is the place in the sequence of the token to be drawn; `choice` numbers a request's replies.
static inline uint64_t noise_key(uint64_t seed, int choice, int index) {
    uint64_t place = ((uint64_t)choice << 32) | (uint32_t)index;
    return random_mix(random_mix(seed + RANDOM_STRIDE) ^ place);
}

// Standard Gumbel noise. The tail that wins draws comes from small `uniform`, where a float is finest.
static inline float noise_gumbel(uint64_t key, int32_t token) {
    uint32_t bits = (uint32_t)(random_mix(key + RANDOM_STRIDE * (uint64_t)(token + 1)) >> 32);
    float uniform = fminf(((float)bits + 0.5F) * 0x1p-32F, 1.0F - 0x1p-24F);
    return -logf(-log1pf(-uniform));
}
