// The quantized types' blocks, byte by byte. All numbers are little-endian, and nothing is aligned.
//
// In a run of `nibbles`, the low halves of the bytes hold the first weights and the high halves the next.
#pragma once

#include <stdint.h>

typedef struct Half {
    uint8_t bytes[2];
} Half;

static inline uint16_t half_load(Half half) {
    return (uint16_t)(half.bytes[0] | half.bytes[1] << 8);
}

static inline Half half_store(uint16_t bits) {
    return (Half){{(uint8_t)bits, (uint8_t)(bits >> 8)}};
}

enum {
    HALF_SIGN = 0x8000
};

typedef struct BlockQ8 {
    Half scale;
    uint8_t levels[32]; // two's complement
} BlockQ8;

// Q4_0 and IQ4_NL.
typedef struct BlockQ4 {
    Half scale;
    uint8_t nibbles[16];
} BlockQ4;

typedef struct BlockQ4Offset {
    Half scale;
    Half offset;
    uint8_t nibbles[16];
} BlockQ4Offset;

typedef struct BlockQ5 {
    Half scale;
    uint8_t high_bits[4]; // bit i is weight i's fifth
    uint8_t nibbles[16];
} BlockQ5;

typedef struct BlockQ5Offset {
    Half scale;
    Half offset;
    uint8_t high_bits[4];
    uint8_t nibbles[16];
} BlockQ5Offset;

typedef struct BlockQ2K {
    uint8_t multipliers[16]; // the high half is the minimum's
    uint8_t pairs[2][32];    // bits 2k and 2k + 1 of byte i belong to weight 32k + i of the 128
    Half scale;
    Half minimum; // subtracted
} BlockQ2K;

typedef struct BlockQ3K {
    uint8_t high_bits[32]; // bit k of byte i belongs to weight 32k + i
    uint8_t pairs[2][32];
    uint8_t multiplier_nibbles[8];
    uint8_t multiplier_pairs[4];
    Half scale;
} BlockQ3K;

// How Q4_K and Q5_K begin. The first four groups' 6-bit multipliers are the low bits of `first` and
// `first_minimum`. The last four's have their low 4 bits in `last`, and their high 2 above the first four's.
typedef struct KHead {
    Half scale;
    Half minimum; // subtracted
    uint8_t first[4];
    uint8_t first_minimum[4];
    uint8_t last[4]; // the high half is the minimum's
} KHead;

typedef struct BlockQ4K {
    KHead head;
    uint8_t nibbles[4][32];
} BlockQ4K;

typedef struct BlockQ5K {
    KHead head;
    uint8_t high_bits[32];
    uint8_t nibbles[4][32];
} BlockQ5K;

typedef struct BlockQ6K {
    uint8_t nibbles[2][64];
    uint8_t high_pairs[2][32];
    int8_t multipliers[16];
    Half scale;
} BlockQ6K;

typedef struct BlockIQ4XS {
    Half scale;
    Half multiplier_pairs;
    uint8_t multiplier_nibbles[4]; // neighbours share a byte
    uint8_t nibbles[8][16];
} BlockIQ4XS;

typedef struct BlockMXFP4 {
    uint8_t exponent;
    uint8_t nibbles[16];
} BlockMXFP4;

// These codes are one stream of bits, the lowest first, as are all of MLX's.
typedef struct BlockQ2 {
    Half scale;
    uint8_t stream[16];
} BlockQ2;

typedef struct BlockPQ2 {
    Half scale;
    uint8_t stream[32];
} BlockPQ2;

// ---- With a grid. `indices` are the low 8 bits, and multipliers are stored without their lowest bit ----

typedef struct BlockIQ1S {
    Half scale;
    uint8_t indices[32];
    Half rests[8]; // of 32 weights: 3 more bits of each index, 3 of multiplier, and the sign
} BlockIQ1S;

typedef struct BlockIQ1M {
    uint8_t indices[32];
    uint8_t rests[16]; // a nibble for each index: 3 more bits, and the sign
    Half factors[4];   // four multipliers of 3 bits, and a nibble of the scale
} BlockIQ1M;

// Of 32 weights: the first 7 signs of each 8, and then 4 bits of multiplier.
typedef struct ChunkTail {
    Half halves[2];
} ChunkTail;

typedef struct BlockIQ2XXS {
    Half scale;
    struct {
        uint8_t indices[4];
        ChunkTail tail;
    } chunks[8];
} BlockIQ2XXS;

typedef struct BlockIQ2XS {
    Half scale;
    Half runs[32]; // 9 bits of index, and 7 signs
    uint8_t multiplier_nibbles[8];
} BlockIQ2XS;

typedef struct BlockIQ2S {
    Half scale;
    uint8_t indices[32];
    uint8_t signs[32];
    uint8_t high_pairs[8];
    uint8_t multiplier_nibbles[8];
} BlockIQ2S;

typedef struct BlockIQ3XXS {
    Half scale;
    uint8_t indices[64];
    ChunkTail tails[8];
} BlockIQ3XXS;

typedef struct BlockIQ3S {
    Half scale;
    uint8_t indices[64];
    uint8_t high_bits[8];
    uint8_t signs[32];
    uint8_t multiplier_nibbles[4];
} BlockIQ3S;
