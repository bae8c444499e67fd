// Turns a tile into the left operands of matrix instructions, in registers. Every matmul uses this decoder.
#pragma once

#include "backend/gpu/cuda/grid_decoder.cuh"

// Each decoder makes every matmul longer to compile. So rarer kinds share one, which reads the fields in OPEN
// at run time: they are zero in KIND, and matter only at the start of a tile.
template <int KIND, int OPEN = 0>
struct TileDecoder {
    static constexpr int LOW_BITS = tile_format(KIND).low_bits;
    static constexpr int HIGH_BITS = tile_format(KIND).high_bits;
    static constexpr int OWN_GROUPS = tile_own_groups(KIND);
    static constexpr bool IS_FLOAT = tile_is_float(KIND);
    static constexpr float CORRECTION = IS_FLOAT ? 1.0F : SUMS_CORRECTION;

    // Wide codes would take too many registers, and are read step by step.
    static constexpr bool IS_HELD = LOW_BITS <= 4;

    // Plain nibbles need no shift: row g + 8 stays in the high one, as 16 times its code.
    static constexpr bool IN_PLACE = LOW_BITS == 4 && HIGH_BITS == 0 && !tile_format(KIND).has_table;

    static constexpr int OWN_SPANS = tile_format(KIND).span_size == TILE_COLUMNS || IS_FLOAT ? 1 : OWN_GROUPS;

    // A lane's share of a tile, as it comes from memory. Fetching it waits for nothing.
    struct Share {
        const Words4 *planes; // the lane's first vector
        Words4 held[IS_HELD ? LOW_BITS + HIGH_BITS : 1];
        uint64_t multipliers;
        uint32_t spans[OWN_SPANS][2]; // scales and offsets
    };

    int matrix_kind;
    Share share;
    int own_lane;
    uint32_t own_scales[IS_FLOAT ? 1 : OWN_GROUPS]; // bf16 pairs, for rows g and g + 8
    uint32_t own_offsets[IS_FLOAT ? 1 : OWN_GROUPS];
    uint32_t scales; // of the group that is being decoded
    uint32_t offsets;

    FUNCTION void adopt(const DeviceMatrix &matrix) {
        matrix_kind = matrix.kind;
    }

    FUNCTION int kind() const {
        return KIND | (matrix_kind & OPEN);
    }

    FUNCTION int bytes() const {
        return tile_bytes(kind());
    }

    FUNCTION void fetch_spans(const uint8_t *tile, int lane, Share &fetched) const {
        constexpr int WORDS = 1 + tile_format(KIND).has_offset;
        int first_column = tile_format(KIND).span_size == TILE_COLUMNS ? 0 : lane % 4 * (TILE_COLUMNS / 4);
        const uint32_t *spans = (const uint32_t *)(tile + tile_scales_at(kind(), lane / 4, first_column));
        if constexpr (tile_format(KIND).has_exponents) {
            fetched.spans[0][0] = load_once(spans);
            fetched.spans[1][0] = fetched.spans[0][0] >> 16;
        } else {
            int stride = tile_format(kind()).span_size == 32 ? WORDS : 0; // a longer span has both groups
            UNROLL for (int at = 0; at < OWN_SPANS * WORDS; at++) {
                fetched.spans[at / WORDS][at % WORDS] = load_once(spans + at / WORDS * stride + at % WORDS);
            }
        }
    }

    FUNCTION Share fetch(const uint8_t *tile, int lane) const {
        Share fetched = {};
        fetched.planes = (const Words4 *)tile + lane;
        if constexpr (!IS_FLOAT) {
            fetched.multipliers = tile_load_multipliers(KIND, tile, lane);
            fetch_spans(tile, lane, fetched);
        }
        if constexpr (IS_HELD) {
            UNROLL for (int vector = 0; vector < LOW_BITS + HIGH_BITS; vector++) {
                fetched.held[vector] = load_once(fetched.planes + vector * LANES);
            }
        }
        return fetched;
    }

    // A group's scales, or if `which` is 1 its offsets, for rows g and g + 8 and before rounding.
    FUNCTION Floats2 group_factors(uint32_t stored, uint64_t multipliers, int own_group, int which) const {
        float unit = which == 0 ? SCALE_BOOST : 1 / SUMS_CORRECTION;
        float low = widen(kind(), stored & 0xffff) * unit;
        float high =
            widen(kind(), stored >> 8 * tile_scale_bytes(KIND)) * (IN_PLACE && which == 0 ? unit / 16 : unit);
        return {low * tile_multiplier(KIND, multipliers, own_group, 0, which),
                high * tile_multiplier(KIND, multipliers, own_group, 1, which)};
    }

    // The offset makes up for the scale's rounding at the middle code, where most weights lie.
    FUNCTION static uint32_t round_offsets(Floats2 exact, Floats2 scale, uint32_t rounded_scales) {
        constexpr float MIDDLE = ((1 << (LOW_BITS + HIGH_BITS)) - 1) * 0x1p-134F;
        float low_loss = scale[0] - float_from_bits(rounded_scales << 16);
        float high_loss = scale[1] - float_from_bits(rounded_scales & 0xffff0000);
        return bf16_pair(fma(low_loss, MIDDLE, exact[0]),
                         fma(high_loss, IN_PLACE ? 16 * MIDDLE : MIDDLE, exact[1]));
    }

    FUNCTION void begin(const Share &fetched, int lane) {
        share = fetched;
        own_lane = lane;
        if constexpr (!IS_FLOAT) {
            UNROLL for (int group = 0; group < OWN_GROUPS; group++) {
                const uint32_t *span = share.spans[group % OWN_SPANS];
                Floats2 scale = group_factors(span[0], share.multipliers, group, 0);
                own_scales[group] = bf16_pair(scale[0], scale[1]);
                if constexpr (tile_format(KIND).has_offset) {
                    Floats2 offset = group_factors(span[1], share.multipliers, group, 1);
                    own_offsets[group] = round_offsets(offset, scale, own_scales[group]);
                }
            }
        }
    }

    FUNCTION void enter_group(int group) {
        constexpr TileFormat format = tile_format(KIND);
        int owner = (own_lane & ~3) | group / OWN_GROUPS;
        scales = shuffle_from(own_scales[group % OWN_GROUPS], owner);
        if constexpr (format.has_offset) {
            offsets = shuffle_from(own_offsets[group % OWN_GROUPS], owner);
        } else {
            offsets = zero_offsets(scales, format.zero_code, format.zero_code * (IN_PLACE ? 16 : 1));
        }
    }

    FUNCTION uint32_t held_word(int index) const {
        return share.held[index / 4][index % 4];
    }

    // A quad's bits of one plane, as bytes, moved up to bit `place` of each.
    FUNCTION uint32_t plane_bytes(int first_word, int bits, int quad, int place) const {
        uint32_t word = held_word(first_word + quad * bits / 8);
        int shift = quad * bits % 8 - place;
        return (shift >= 0 ? word >> shift : word << -shift) & 0x01010101U * ((1 << bits) - 1) << place;
    }

    FUNCTION uint32_t quad_bytes(const DeviceMatrix &matrix, int quad) {
        if constexpr (!IS_HELD) {
            share.held[0] = quad % 4 == 0 ? load_once(share.planes + quad / 4 * LANES) : share.held[0];
            return share.held[0][quad % 4];
        } else if constexpr (tile_format(KIND).has_table) {
            return table_bytes(matrix, held_word(quad / 2), quad % 2);
        } else if constexpr (HIGH_BITS > 0) {
            return plane_bytes(0, LOW_BITS, quad, 0) | plane_bytes(LOW_BITS * 4, HIGH_BITS, quad, LOW_BITS);
        } else {
            return plane_bytes(0, LOW_BITS, quad, 0);
        }
    }

    FUNCTION Words4 step_codes(const DeviceMatrix &matrix, int step) {
        if constexpr (IN_PLACE) {
            uint32_t word = held_word(step);
            return {word & 0x000f000f, word & 0x00f000f0, word >> 8 & 0x000f000f, word >> 8 & 0x00f000f0};
        } else {
            uint32_t first = quad_bytes(matrix, 2 * step);
            uint32_t second = quad_bytes(matrix, 2 * step + 1);
            return {first & 0x00ff00ff, second & 0x00ff00ff, pick_bytes(first, 0, 0x4341),
                    pick_bytes(second, 0, 0x4341)};
        }
    }

    FUNCTION Words4 step_floats(int step) const {
        Words4 words = load_once(share.planes + step * LOW_BITS / 16 * LANES);
        if constexpr (LOW_BITS == 32) {
            Words4 rest = load_once(share.planes + (2 * step + 1) * LANES);
            auto pair = [](Words4 from, int at) {
                return bf16_pair(float_from_bits(from[at]), float_from_bits(from[at + 1]));
            };
            words = {pair(words, 0), pair(words, 2), pair(rest, 0), pair(rest, 2)};
        } else if constexpr (!tile_format(KIND).is_bf16) {
            UNROLL for (uint32_t &word : words.members) {
                word = bf16_pair(f16_to_float(uint16_t(word)), f16_to_float(uint16_t(word >> 16)));
            }
        }
        return words;
    }

    // The whole warp asks for the steps in order, each known at compile time.
    FUNCTION Words4 decode(const DeviceMatrix &matrix, int step) {
        if constexpr (IS_FLOAT) {
            return step_floats(step);
        } else {
            constexpr int GROUP_STEPS = tile_format(KIND).group_size / 16;
            if (step % GROUP_STEPS == 0) {
                enter_group(step / GROUP_STEPS);
            }
            return scale_codes(step_codes(matrix, step), scales, offsets);
        }
    }
};

// Beyond COMMON_KINDS. These leave the span and the scales' type open: Q2_0's, and MLX's affine ones.
// clang-format off
#define OPEN_KINDS(X)              \
    X(2, 0, 1, 0, 32, 0)           \
    X(2, 0, 0, 0, 32, KIND_OFFSET) \
    X(2, 1, 0, 0, 32, KIND_OFFSET) \
    X(4, 0, 0, 0, 32, KIND_OFFSET) \
    X(4, 1, 0, 0, 32, KIND_OFFSET) \
    X(4, 2, 0, 0, 32, KIND_OFFSET) \
    X(8, 0, 0, 0, 32, KIND_OFFSET)

#define MXFP4_KIND(X) X(4, 0, 128, 0, 32, KIND_TABLE | KIND_EXPONENTS)

#define GRID_KINDS(X)                                                                     \
    X(1, 0, 128, 4, 256, KIND_TABLE | KIND_GRID)                     /* IQ1_S, IQ2_XXS */ \
    X(1, 0, 128, 4, 256, KIND_TABLE | KIND_GRID | KIND_SHORT_GROUPS) /* other IQ1, IQ2 */ \
    X(2, 0, 128, 4, 256, KIND_TABLE | KIND_GRID)                     /* IQ3 */
// clang-format on

#define DECODER_CASE(kind, ...)                                                                              \
    case kind: {                                                                                             \
        __VA_ARGS__ decoder = {};                                                                            \
        decoder.adopt(matrix);                                                                               \
        work(decoder);                                                                                       \
        return;                                                                                              \
    }
#define WHOLE_CASE(...) DECODER_CASE(tile_kind(__VA_ARGS__), TileDecoder<tile_kind(__VA_ARGS__)>)
#define OPEN_CASE(...) DECODER_CASE(tile_kind(__VA_ARGS__), TileDecoder<tile_kind(__VA_ARGS__), OPEN>)
#define GRID_CASE(...) DECODER_CASE(tile_kind(__VA_ARGS__), GridDecoder<tile_kind(__VA_ARGS__)>)

// Calls `work` with an empty decoder for the matrix's kind. The op tests show that every type has one.
template <bool ONLY_COMMON = false, typename Work>
FUNCTION void with_decoder(const DeviceMatrix &matrix, Work work) {
    switch (matrix.kind) { COMMON_KINDS(WHOLE_CASE) }
    if constexpr (!ONLY_COMMON) {
        constexpr int OPEN = KIND_SPAN | KIND_BF16;
        switch (matrix.kind) { MXFP4_KIND(WHOLE_CASE) }
        switch (matrix.kind & ~OPEN) { OPEN_KINDS(OPEN_CASE) }
        switch (matrix.kind & ~KIND_GRID_DETAILS) { GRID_KINDS(GRID_CASE) }
    }
}

template <int COUNT>
FUNCTION void scale_sums(Floats4 (&sums)[COUNT], float factor) {
    UNROLL for (int at = 0; at < COUNT * 4; at++) {
        sums[at / 4][at % 4] *= factor;
    }
}
