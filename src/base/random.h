// A small seeded generator, for made-up weights and tests. Sampling has its own noise: see backend/noise.h.
#pragma once

#include <stdint.h>

typedef struct Random {
    uint64_t state; // the seed, at first
} Random;

#define RANDOM_STRIDE UINT64_C(0x9e3779b97f4a7c15)

// SplitMix64's finalizer: a bijection in which every input bit reaches every output bit.
static inline uint64_t random_mix(uint64_t value) {
    value = (value ^ (value >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ (value >> 27)) * UINT64_C(0x94d049bb133111eb);
    return value ^ (value >> 31);
}

static inline uint64_t random_next(Random *random) {
    random->state += RANDOM_STRIDE;
    return random_mix(random->state);
}

// In [0, bound).
static inline int random_below(Random *random, int bound) {
    return (int)(((random_next(random) >> 32) * (uint64_t)bound) >> 32);
}

// In [0, 1).
static inline float random_uniform(Random *random) {
    return (float)(random_next(random) >> 40) * 0x1p-24F;
}

// Bell-shaped with mean 0 and deviation 1: the sum of four uniform numbers.
static inline float random_bell(Random *random) {
    uint64_t bits = random_next(random);
    uint64_t sum = (bits & 0xffff) + ((bits >> 16) & 0xffff) + ((bits >> 32) & 0xffff) + (bits >> 48);
    return ((float)sum - 131070.0F) / 37837.2F;
}
