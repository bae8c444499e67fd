// The delta net's convolution and recurrence.
#pragma once

#include "backend/cpu/vector/lanes.h"

enum {
    STRIP_VECTORS = STRIP_SIZE / LANES,
    KEY_WAYS = 8 / STRIP_VECTORS, // keys are summed in this many turns, so that eight sums are under way
};

static void convolve(const float *const inputs[DELTA_TAPS], const float *taps, int size, float *output) {
    for (size_t channel = 0; channel < (size_t)size; channel += LANES) {
        Floats sums = splat(0);
        UNROLLED
        for (size_t tap = 0; tap < DELTA_TAPS; tap++) {
            sums = fused(load(taps + tap * (size_t)size + channel), load(inputs[tap] + channel), sums);
        }
        store(sums * sigmoid(sums), output + channel);
    }
}

typedef struct StripSums {
    Floats ways[KEY_WAYS][STRIP_VECTORS];
} StripSums;

INLINE Floats add_ways(const StripSums *sums, size_t vector) {
    Floats total = sums->ways[0][vector];
    UNROLLED
    for (size_t way = 1; way < KEY_WAYS; way++) {
        total += sums->ways[way][vector];
    }
    return total;
}

// changes = strength * (value - decay * S'k)
INLINE void find_changes(const Recurrence *recurrence, size_t row, Floats changes[STRIP_VECTORS]) {
    size_t size = (size_t)recurrence->size;
    const float *key = recurrence->keys + row * size;
    StripSums sums = {0};
    for (size_t index = 0; index < size; index += KEY_WAYS) {
        UNROLLED
        for (size_t way = 0; way < KEY_WAYS; way++) {
            const float *state = recurrence->state + (index + way) * STRIP_SIZE;
            UNROLLED
            for (size_t vector = 0; vector < STRIP_VECTORS; vector++) {
                sums.ways[way][vector] =
                    fused(load(state + vector * LANES), splat(key[index + way]), sums.ways[way][vector]);
            }
        }
    }
    UNROLLED
    for (size_t vector = 0; vector < STRIP_VECTORS; vector++) {
        Floats values = load(recurrence->values + row * size + vector * LANES);
        changes[vector] = fused(add_ways(&sums, vector), splat(-recurrence->decays[row]), values) *
                          recurrence->strengths[row];
    }
}

// S = decay * S + k changes', and the output is S'q. The next strip may be asked of memory meanwhile.
INLINE void apply_changes(const Recurrence *recurrence, size_t row, const Floats changes[STRIP_VECTORS],
                          bool prefetches) {
    size_t size = (size_t)recurrence->size;
    const float *keys = recurrence->keys + row * size;
    const float *queries = recurrence->queries + row * size;
    float *state = recurrence->state;
    Floats decay = splat(recurrence->decays[row]);
    StripSums sums = {0};
    for (size_t index = 0; index < size; index += KEY_WAYS) {
        UNROLLED
        for (size_t way = 0; way < KEY_WAYS; way++, state += STRIP_SIZE) {
            Floats key = splat(keys[index + way]);
            Floats query = splat(queries[index + way]);
            if (prefetches) {
                __builtin_prefetch(state + size * STRIP_SIZE, 1, 2);
                __builtin_prefetch(state + size * STRIP_SIZE + STRIP_SIZE / 2, 1, 2);
            }
            UNROLLED
            for (size_t vector = 0; vector < STRIP_VECTORS; vector++) {
                Floats updated = fused(key, changes[vector], load(state + vector * LANES) * decay);
                store(updated, state + vector * LANES);
                sums.ways[way][vector] = fused(updated, query, sums.ways[way][vector]);
            }
        }
    }
    UNROLLED
    for (size_t vector = 0; vector < STRIP_VECTORS; vector++) {
        store(add_ways(&sums, vector), recurrence->outputs + row * size + vector * LANES);
    }
}

static void recur(const Recurrence *recurrence) {
    for (size_t row = 0; row < (size_t)recurrence->row_count; row++) {
        Floats changes[STRIP_VECTORS];
        find_changes(recurrence, row, changes);
        if (row == 0) {
            apply_changes(recurrence, row, changes, true);
        } else {
            apply_changes(recurrence, row, changes, false);
        }
    }
}
