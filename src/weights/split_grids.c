// Unpacks the blocks of the types that have a grid. A run is 8 weights, and a chunk 4 runs.
#include "weights/blocks.h"
#include "weights/split.h"

enum {
    RUNS = SLICE_SIZE / 8,
    CHUNKS = SLICE_SIZE / 32,
};

static int8_t odd(unsigned half) {
    return (int8_t)(2 * half + 1);
}

// The eighth sign makes the number of minuses even.
static uint8_t complete_signs(unsigned seven) {
    return (uint8_t)(seven | (unsigned)__builtin_parity(seven) << 7);
}

static void take_multiplier_nibbles(const uint8_t *nibbles, int count, Slice *slice) {
    for (int group = 0; group < count; group++) {
        slice->multipliers[group] = odd(nibbles[group / 2] >> group % 2 * 4 & 15);
    }
}

static void take_tail(const ChunkTail *tail, int chunk, Slice *slice) {
    uint32_t bits = half_load(tail->halves[0]) | (uint32_t)half_load(tail->halves[1]) << 16;
    for (int run = 0; run < 4; run++) {
        slice->signs[4 * chunk + run] = complete_signs(bits >> 7 * run & 127);
    }
    slice->multipliers[chunk] = odd(bits >> 28);
}

static void split_iq1_s(const BlockIQ1S *block, Slice *slice) {
    slice->scales[0] = half_load(block->scale);
    for (int run = 0; run < RUNS; run++) {
        unsigned rest = half_load(block->rests[run / 4]);
        slice->indices[run] = (uint16_t)(block->indices[run] | (rest >> run % 4 * 3 & 7) << 8);
        slice->signs[run] = rest >> 15 ? 0xff : 0;
        slice->multipliers[run / 4] = odd(rest >> 12 & 7);
    }
}

static void split_iq1_m(const BlockIQ1M *block, Slice *slice) {
    for (int run = 0; run < RUNS; run++) {
        unsigned rest = block->rests[run / 2] >> run % 2 * 4;
        slice->indices[run] = (uint16_t)(block->indices[run] | (rest & 7) << 8);
        slice->signs[run] = rest & 8 ? 0xff : 0;
    }
    for (int quarter = 0; quarter < 4; quarter++) {
        unsigned factors = half_load(block->factors[quarter]);
        slice->scales[0] |= (uint16_t)(factors >> 12 << 4 * quarter);
        for (int group = 0; group < 4; group++) {
            slice->multipliers[4 * quarter + group] = odd(factors >> 3 * group & 7);
        }
    }
}

static void split_iq2_xxs(const BlockIQ2XXS *block, Slice *slice) {
    slice->scales[0] = half_load(block->scale);
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        for (int run = 0; run < 4; run++) {
            slice->indices[4 * chunk + run] = block->chunks[chunk].indices[run];
        }
        take_tail(&block->chunks[chunk].tail, chunk, slice);
    }
}

static void split_iq2_xs(const BlockIQ2XS *block, Slice *slice) {
    slice->scales[0] = half_load(block->scale);
    for (int run = 0; run < RUNS; run++) {
        slice->indices[run] = half_load(block->runs[run]) & 511;
        slice->signs[run] = complete_signs(half_load(block->runs[run]) >> 9);
    }
    take_multiplier_nibbles(block->multiplier_nibbles, 2 * CHUNKS, slice);
}

static void split_iq2_s(const BlockIQ2S *block, Slice *slice) {
    slice->scales[0] = half_load(block->scale);
    for (int run = 0; run < RUNS; run++) {
        int high = block->high_pairs[run / 4] >> run % 4 * 2 & 3;
        slice->indices[run] = (uint16_t)(block->indices[run] | high << 8);
        slice->signs[run] = block->signs[run];
    }
    take_multiplier_nibbles(block->multiplier_nibbles, 2 * CHUNKS, slice);
}

static void split_iq3_xxs(const BlockIQ3XXS *block, Slice *slice) {
    slice->scales[0] = half_load(block->scale);
    for (int entry = 0; entry < 2 * RUNS; entry++) {
        slice->indices[entry] = block->indices[entry];
    }
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        take_tail(&block->tails[chunk], chunk, slice);
    }
}

static void split_iq3_s(const BlockIQ3S *block, Slice *slice) {
    slice->scales[0] = half_load(block->scale);
    for (int entry = 0; entry < 2 * RUNS; entry++) {
        int high = block->high_bits[entry / 8] >> entry % 8 & 1;
        slice->indices[entry] = (uint16_t)(block->indices[entry] | high << 8);
        slice->signs[entry / 2] = block->signs[entry / 2];
    }
    take_multiplier_nibbles(block->multiplier_nibbles, CHUNKS, slice);
}

void split_grid_block(WeightType type, const void *block, Slice *slice) {
    switch (type) {
    case WEIGHT_IQ1_S:
        split_iq1_s(block, slice);
        break;
    case WEIGHT_IQ1_M:
        split_iq1_m(block, slice);
        break;
    case WEIGHT_IQ2_XXS:
        split_iq2_xxs(block, slice);
        break;
    case WEIGHT_IQ2_XS:
        split_iq2_xs(block, slice);
        break;
    case WEIGHT_IQ2_S:
        split_iq2_s(block, slice);
        break;
    case WEIGHT_IQ3_XXS:
        split_iq3_xxs(block, slice);
        break;
    case WEIGHT_IQ3_S:
        split_iq3_s(block, slice);
        break;
    default:
        break;
    }
}
