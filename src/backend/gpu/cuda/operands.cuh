// From codes to the left operands of matrix instructions: the arithmetic that the decoders share.
//
// A code of up to 8 bits, read as a bf16, is exactly code * 2^-133: the subnormals and the first binade above
// them are evenly spaced. So a mask and one multiply-add make two weights. The scale carries 2^100, the
// weights come out 2^33 too small, and the matmul undoes that at its end.
#pragma once

#include "backend/gpu/kernels/weights.inc"

constexpr float SCALE_BOOST = 0x1p100F;
constexpr float SUMS_CORRECTION = 0x1p33F;

// The table's levels for the four nibbles in one half of `codes`, a byte each.
FUNCTION uint32_t table_bytes(const DeviceMatrix &matrix, uint32_t codes, int half_index) {
    uint32_t within = codes & 0x77777777;
    uint32_t which = masked_or(codes >> 1, 0x44444444, 0x32103210);
    if (half_index == 1) {
        within = pick_bytes(within, 0, 0x4432);
        which = pick_bytes(which, 0, 0x4432);
    }
    return pick_bytes(pick_bytes(matrix.levels[0], matrix.levels[1], within),
                      pick_bytes(matrix.levels[2], matrix.levels[3], within), which);
}

// Scales and offsets are bf16 pairs, for rows g and g + 8. These offsets make the two codes stand for zero.
FUNCTION uint32_t zero_offsets(uint32_t scales, uint32_t low_code, uint32_t high_code) {
    constexpr uint32_t MINUS = 0x80008000;
    return bf16_pair_fma(scales, MINUS | low_code | high_code << 16, MINUS);
}

FUNCTION Words4 scale_codes(Words4 words, uint32_t scales, uint32_t offsets) {
    UNROLL for (int at = 0; at < 4; at++) {
        words[at] = bf16_pair_fma(words[at], repeat_half(scales, at % 2), repeat_half(offsets, at % 2));
    }
    return words;
}
