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

// MLX's codes are one stream of bits: neighbours share a byte.
typedef struct BlockAffine4 {
    uint8_t codes[32];
} BlockAffine4;
