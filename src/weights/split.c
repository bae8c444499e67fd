// Unpacks each type's blocks into a Slice. Every weight of a model passes through here at load, so the loops
// have fixed lengths and unaliased pointers: compilers turn them into vector code on any processor.
#include "weights/split.h"

#include "base/numbers.h"
#include "weights/blocks.h"

#define INLINE static inline __attribute__((always_inline))

INLINE void take_nibbles(uint8_t *restrict codes, const uint8_t *restrict nibbles, int byte_count) {
    for (int at = 0; at < byte_count; at++) {
        codes[at] = nibbles[at] & 15;
        codes[byte_count + at] = nibbles[at] >> 4;
    }
}

// Spreads 32 bytes over 128 codes, two bits each, into bits `place` and `place + 1`.
INLINE void add_pairs(uint8_t *restrict codes, const uint8_t *restrict pairs, int place) {
    for (int at = 0; at < 32; at++) {
        codes[at] |= (uint8_t)((pairs[at] & 3) << place);
        codes[32 + at] |= (uint8_t)((pairs[at] >> 2 & 3) << place);
        codes[64 + at] |= (uint8_t)((pairs[at] >> 4 & 3) << place);
        codes[96 + at] |= (uint8_t)((pairs[at] >> 6) << place);
    }
}

// Spreads 32 bytes over 256 codes: each set bit adds `value`.
INLINE void add_bit_planes(uint8_t *restrict codes, const uint8_t *restrict planes, uint8_t value) {
    for (int plane = 0; plane < 8; plane++, codes += 32) {
        uint8_t mask = (uint8_t)(1 << plane);
        for (int at = 0; at < 32; at++) {
            codes[at] |= (planes[at] & mask) != 0 ? value : 0;
        }
    }
}

// Makes bit i of the four bytes the fifth bit of code i, eight codes at a time.
INLINE void add_fifth_bits(uint8_t *restrict codes, const uint8_t *restrict bits) {
    for (int at = 0; at < 4; at++, codes += 8) {
        uint64_t one_a_byte = (bits[at] * UINT64_C(0x0101010101010101)) & UINT64_C(0x8040201008040201);
        uint64_t eight = 0;
        memcpy(&eight, codes, sizeof eight);
        eight |= ((one_a_byte + UINT64_C(0x7f7f7f7f7f7f7f7f)) & UINT64_C(0x8080808080808080)) >> 3;
        memcpy(codes, &eight, sizeof eight);
    }
}

// Eight codes of a stream of bits are `bits` whole bytes.
INLINE void take_stream(uint8_t *restrict codes, const uint8_t *restrict stream, int bits, int count) {
    for (int first = 0; first < count; first += 8, stream += bits) {
        uint64_t eight = 0;
        memcpy(&eight, stream, (size_t)bits);
        // Each round moves the upper half of every cluster of codes away from the lower.
        uint64_t four = (UINT64_C(1) << 4 * bits) - 1;
        uint64_t twos = ((UINT64_C(1) << 2 * bits) - 1) * UINT64_C(0x0000000100000001);
        uint64_t ones = ((UINT64_C(1) << bits) - 1) * UINT64_C(0x0001000100010001);
        eight = (eight & four) | (eight >> 4 * bits & four) << 32;
        eight = (eight & twos) | (eight >> 2 * bits & twos) << 16;
        eight = (eight & ones) | (eight >> bits & ones) << 8;
        memcpy(codes + first, &eight, sizeof eight);
    }
}

INLINE void set_span(Slice *slice, int span, Half scale) {
    slice->scales[span] = half_load(scale);
    slice->multipliers[span] = 1;
}

INLINE void set_offset(Slice *slice, int span, Half offset) {
    slice->offsets[span] = half_load(offset);
    slice->offset_multipliers[span] = 1;
}

// ---- Blocks of 32 to 128 ----

static void split_q8(const BlockQ8 *restrict blocks, int count, Slice *restrict slice) {
    uint8_t *codes = slice->codes;
    for (int span = 0; span < count; span++, codes += 32) {
        set_span(slice, span, blocks[span].scale);
        for (int at = 0; at < 32; at++) {
            codes[at] = blocks[span].levels[at] ^ 0x80;
        }
    }
}

static void split_q4(const BlockQ4 *blocks, int count, Slice *slice) {
    uint8_t *codes = slice->codes;
    for (int span = 0; span < count; span++, codes += 32) {
        set_span(slice, span, blocks[span].scale);
        take_nibbles(codes, blocks[span].nibbles, 16);
    }
}

static void split_q4_offset(const BlockQ4Offset *blocks, int count, Slice *slice) {
    uint8_t *codes = slice->codes;
    for (int span = 0; span < count; span++, codes += 32) {
        set_span(slice, span, blocks[span].scale);
        set_offset(slice, span, blocks[span].offset);
        take_nibbles(codes, blocks[span].nibbles, 16);
    }
}

static void split_q5(const BlockQ5 *blocks, int count, Slice *slice) {
    uint8_t *codes = slice->codes;
    for (int span = 0; span < count; span++, codes += 32) {
        set_span(slice, span, blocks[span].scale);
        take_nibbles(codes, blocks[span].nibbles, 16);
        add_fifth_bits(codes, blocks[span].high_bits);
    }
}

static void split_q5_offset(const BlockQ5Offset *blocks, int count, Slice *slice) {
    uint8_t *codes = slice->codes;
    for (int span = 0; span < count; span++, codes += 32) {
        set_span(slice, span, blocks[span].scale);
        set_offset(slice, span, blocks[span].offset);
        take_nibbles(codes, blocks[span].nibbles, 16);
        add_fifth_bits(codes, blocks[span].high_bits);
    }
}

static void split_mxfp4(const BlockMXFP4 *blocks, int count, Slice *slice) {
    uint8_t *codes = slice->codes;
    for (int span = 0; span < count; span++, codes += 32) {
        set_span(slice, span, half_store(blocks[span].exponent));
        take_nibbles(codes, blocks[span].nibbles, 16);
    }
}

// Q2_0 and PQ2_0, whose blocks differ only in length.
static void split_q2(const uint8_t *blocks, const WeightFormat *format, int count, Slice *slice) {
    uint8_t *codes = slice->codes;
    for (int span = 0; span < count; span++, codes += format->block_size, blocks += format->block_bytes) {
        set_span(slice, span, *(const Half *)blocks);
        take_stream(codes, blocks + offsetof(BlockQ2, stream), 2, format->block_size);
    }
}

// `first` counts the spans of the matrix before these.
static void split_mlx(const Weights *weights, const uint8_t *stream, size_t first, int count, Slice *slice) {
    const WeightFormat *format = weight_format(weights->type);
    for (int span = 0; span < count; span++) {
        if (format->has_offset) {
            set_span(slice, span, ((const Half *)weights->scales + first)[span]);
            set_offset(slice, span, ((const Half *)weights->offsets + first)[span]);
        } else {
            set_span(slice, span, half_store(((const uint8_t *)weights->scales + first)[span]));
        }
    }
#define WIDTH_CASE(bits)                                                                                     \
    case bits:                                                                                               \
        take_stream(slice->codes, stream, bits, count * format->span_size);                                  \
        break;

    switch (format->code_bits) {
        WIDTH_CASE(2) WIDTH_CASE(3) WIDTH_CASE(4) WIDTH_CASE(5) WIDTH_CASE(6) WIDTH_CASE(8)
    }
}

// ---- Blocks of 256 ----

static void split_q2_k(const BlockQ2K *block, Slice *slice) {
    slice->scales[0] = half_load(block->scale);
    slice->offsets[0] = half_load(block->minimum) ^ HALF_SIGN;
    for (int group = 0; group < 16; group++) {
        slice->multipliers[group] = (int8_t)(block->multipliers[group] & 15);
        slice->offset_multipliers[group] = block->multipliers[group] >> 4;
    }
    add_pairs(slice->codes, block->pairs[0], 0);
    add_pairs(slice->codes + 128, block->pairs[1], 0);
}

static void split_q3_k(const BlockQ3K *block, Slice *slice) {
    slice->scales[0] = half_load(block->scale);
    for (int group = 0; group < 16; group++) {
        int low = block->multiplier_nibbles[group % 8] >> (group / 8 * 4) & 15;
        int high = block->multiplier_pairs[group % 4] >> (group / 4 * 2) & 3;
        slice->multipliers[group] = (int8_t)((high << 4 | low) - 32);
    }
    add_pairs(slice->codes, block->pairs[0], 0);
    add_pairs(slice->codes + 128, block->pairs[1], 0);
    add_bit_planes(slice->codes, block->high_bits, 4);
}

static void split_k_head(const KHead *restrict head, Slice *restrict slice) {
    slice->scales[0] = half_load(head->scale);
    slice->offsets[0] = half_load(head->minimum) ^ HALF_SIGN;
    for (int group = 0; group < 4; group++) {
        uint8_t first = head->first[group];
        uint8_t first_minimum = head->first_minimum[group];
        slice->multipliers[group] = (int8_t)(first & 63);
        slice->offset_multipliers[group] = first_minimum & 63;
        slice->multipliers[4 + group] = (int8_t)(first >> 6 << 4 | (head->last[group] & 15));
        slice->offset_multipliers[4 + group] = (uint8_t)(first_minimum >> 6 << 4 | head->last[group] >> 4);
    }
}

static void split_q4_k(const BlockQ4K *block, Slice *slice) {
    split_k_head(&block->head, slice);
    for (size_t run = 0; run < 4; run++) {
        take_nibbles(slice->codes + 64 * run, block->nibbles[run], 32);
    }
}

static void split_q5_k(const BlockQ5K *block, Slice *slice) {
    split_k_head(&block->head, slice);
    for (size_t run = 0; run < 4; run++) {
        take_nibbles(slice->codes + 64 * run, block->nibbles[run], 32);
    }
    add_bit_planes(slice->codes, block->high_bits, 16);
}

static void split_q6_k(const BlockQ6K *block, Slice *slice) {
    slice->scales[0] = half_load(block->scale);
    memcpy(slice->multipliers, block->multipliers, sizeof block->multipliers);
    for (size_t run = 0; run < 2; run++) {
        take_nibbles(slice->codes + 128 * run, block->nibbles[run], 64);
        add_pairs(slice->codes + 128 * run, block->high_pairs[run], 4);
    }
}

static void split_iq4_xs(const BlockIQ4XS *block, Slice *slice) {
    slice->scales[0] = half_load(block->scale);
    for (size_t group = 0; group < 8; group++) {
        int low = block->multiplier_nibbles[group / 2] >> (group % 2 * 4) & 15;
        int high = half_load(block->multiplier_pairs) >> (group * 2) & 3;
        slice->multipliers[group] = (int8_t)((high << 4 | low) - 32);
        take_nibbles(slice->codes + 32 * group, block->nibbles[group], 16);
    }
}

void weights_split(const Weights *weights, int row, int index, Slice *slice) {
    static const Slice EMPTY;
    *slice = EMPTY;
    int left = weights->columns - index * SLICE_SIZE;
    if (left <= 0) {
        return;
    }
    const WeightFormat *format = weight_format(weights->type);
    int block_shift = __builtin_ctz((unsigned)format->block_size);
    int count = min_int(left, SLICE_SIZE) >> block_shift;
    size_t first = ((size_t)row * (size_t)weights->columns + (size_t)index * SLICE_SIZE) >> block_shift;
    const void *blocks = (const uint8_t *)weights->data + first * (size_t)format->block_bytes;

    switch (weights->type) {
    case WEIGHT_Q8_0:
        split_q8(blocks, count, slice);
        break;
    case WEIGHT_Q4_0:
    case WEIGHT_IQ4_NL:
        split_q4(blocks, count, slice);
        break;
    case WEIGHT_Q4_1:
        split_q4_offset(blocks, count, slice);
        break;
    case WEIGHT_Q5_0:
        split_q5(blocks, count, slice);
        break;
    case WEIGHT_Q5_1:
        split_q5_offset(blocks, count, slice);
        break;
    case WEIGHT_Q2_K:
        split_q2_k(blocks, slice);
        break;
    case WEIGHT_Q3_K:
        split_q3_k(blocks, slice);
        break;
    case WEIGHT_Q4_K:
        split_q4_k(blocks, slice);
        break;
    case WEIGHT_Q5_K:
        split_q5_k(blocks, slice);
        break;
    case WEIGHT_Q6_K:
        split_q6_k(blocks, slice);
        break;
    case WEIGHT_IQ4_XS:
        split_iq4_xs(blocks, slice);
        break;
    case WEIGHT_MXFP4:
        split_mxfp4(blocks, count, slice);
        break;
    case WEIGHT_Q2_0:
    case WEIGHT_PQ2_0:
        split_q2(blocks, format, count, slice);
        break;
    default:
        if (weights->scales != NULL) {
            split_mlx(weights, blocks, first, count, slice);
        } else {
            split_grid_block(weights->type, blocks, slice);
        }
    }
}
