// What the warps of a threadgroup do together.
#pragma once

#include "backend/gpu/kernels/common.inc"

// The warp's number, such that the compiler knows that its lanes agree on it.
FUNCTION int uniform_warp(Place place) {
    return int(shuffle_from(uint32_t(warp_of(place)), 0));
}

// The threadgroup has a multiple of four warps. They take runs of four rounds, which keeps the loop short.
template <int COUNT>
FUNCTION void copy_together(Words4 *target, const Words4 *source, Place place) {
    constexpr int ROUND = 4 * LANES;
    KEEP_LOOP for (int first = place.thread / ROUND * 4 * ROUND + place.thread % ROUND; first < COUNT;
                   first += 4 * place.threads) {
        UNROLL for (int at = 0; at < 4 * ROUND; at += ROUND) {
            if (COUNT % (4 * ROUND) == 0 || first + at < COUNT) {
                copy_start(target + first + at, source + first + at);
            }
        }
    }
}
