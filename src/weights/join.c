#include "weights/join.h"

#include "weights/blocks.h"

static void pack_nibbles(uint8_t *restrict nibbles, const uint8_t *restrict codes, int byte_count) {
    for (int at = 0; at < byte_count; at++) {
        nibbles[at] = (uint8_t)((codes[at] & 15) | codes[byte_count + at] << 4);
    }
}

static void join_q8(const uint8_t *restrict codes, uint16_t scale, BlockQ8 *restrict block) {
    block->scale = half_store(scale);
    for (int at = 0; at < 32; at++) {
        block->levels[at] = codes[at] ^ 0x80;
    }
}

static void join_q4(const uint8_t *codes, uint16_t scale, BlockQ4 *block) {
    block->scale = half_store(scale);
    pack_nibbles(block->nibbles, codes, 16);
}

static void join_q5(const uint8_t *codes, uint16_t scale, BlockQ5 *block) {
    *block = (BlockQ5){.scale = half_store(scale)};
    pack_nibbles(block->nibbles, codes, 16);
    for (int at = 0; at < 32; at++) {
        block->high_bits[at / 8] |= (uint8_t)(codes[at] >> 4 << at % 8);
    }
}

static KHead join_k_head(const Slice *slice) {
    KHead head = {.scale = half_store(slice->scales[0]),
                  .minimum = half_store(slice->offsets[0] ^ HALF_SIGN)};
    for (int group = 0; group < 4; group++) {
        uint8_t last = (uint8_t)slice->multipliers[4 + group];
        uint8_t last_minimum = slice->offset_multipliers[4 + group];
        head.first[group] = (uint8_t)(slice->multipliers[group] | last >> 4 << 6);
        head.first_minimum[group] = (uint8_t)(slice->offset_multipliers[group] | last_minimum >> 4 << 6);
        head.last[group] = (uint8_t)((last & 15) | last_minimum << 4);
    }
    return head;
}

static void join_q4_k(const Slice *slice, BlockQ4K *block) {
    block->head = join_k_head(slice);
    for (size_t run = 0; run < 4; run++) {
        pack_nibbles(block->nibbles[run], slice->codes + 64 * run, 32);
    }
}

static void join_q5_k(const Slice *restrict slice, BlockQ5K *restrict block) {
    *block = (BlockQ5K){.head = join_k_head(slice)};
    for (size_t run = 0; run < 4; run++) {
        pack_nibbles(block->nibbles[run], slice->codes + 64 * run, 32);
    }
    for (int plane = 0; plane < 8; plane++) {
        for (int at = 0; at < 32; at++) {
            block->high_bits[at] |= (uint8_t)(slice->codes[32 * plane + at] >> 4 << plane);
        }
    }
}

static void join_q6_k(const Slice *restrict slice, BlockQ6K *restrict block) {
    block->scale = half_store(slice->scales[0]);
    for (int group = 0; group < 16; group++) {
        block->multipliers[group] = slice->multipliers[group];
    }
    for (size_t run = 0; run < 2; run++) {
        const uint8_t *codes = slice->codes + 128 * run;
        pack_nibbles(block->nibbles[run], codes, 64);
        for (int at = 0; at < 32; at++) {
            block->high_pairs[run][at] = (uint8_t)(codes[at] >> 4 | codes[32 + at] >> 4 << 2 |
                                                   codes[64 + at] >> 4 << 4 | codes[96 + at] >> 4 << 6);
        }
    }
}

void slice_join(WeightType type, const Slice *slice, int count, void *blocks) {
    const WeightFormat *format = weight_format(type);
    for (int span = 0; span < count / format->block_size; span++) {
        const uint8_t *codes = slice->codes + (ptrdiff_t)span * format->block_size;
        void *block = (uint8_t *)blocks + (ptrdiff_t)span * format->block_bytes;
        switch (type) {
        case WEIGHT_Q8_0:
            join_q8(codes, slice->scales[span], block);
            break;
        case WEIGHT_Q4_0:
            join_q4(codes, slice->scales[span], block);
            break;
        case WEIGHT_Q5_0:
            join_q5(codes, slice->scales[span], block);
            break;
        case WEIGHT_Q4_K:
            join_q4_k(slice, block);
            break;
        case WEIGHT_Q5_K:
            join_q5_k(slice, block);
            break;
        case WEIGHT_Q6_K:
            join_q6_k(slice, block);
            break;
        default:
            break;
        }
    }
}
