// The instructions beyond the shared prelude that the matrix kernels use. Ampere and later have them all.
// The tests' lockstep driver has a twin of this file.
#pragma once

#include "backend/gpu/kernels/common.inc"

// The threadgroup memory that the launch asked for.
FUNCTION uint8_t *launch_memory() {
    extern __shared__ __align__(128) uint8_t memory[];
    return memory;
}

FUNCTION uint32_t shared_address(const void *pointer) {
    return uint32_t(__cvta_generic_to_shared(pointer));
}

FUNCTION uint32_t shuffle_from(uint32_t value, int lane) {
    return __shfl_sync(~0U, value, lane);
}

FUNCTION bool any_lane(bool value) {
    return __any_sync(~0U, value);
}

// Nibble n of `selector` picks byte n of the result from the eight bytes of `low` and `high`. No nibble is
// over 7.
FUNCTION uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    uint32_t bytes;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selector));
    return bytes;
}

// The same value, which the compiler takes for a new one. What a loop derives from it is made in each turn,
// and holds no registers in between.
FUNCTION int afresh(int value) {
    asm volatile("" : "+r"(value));
    return value;
}

// value & mask | bits. Left to itself, the compiler takes two instructions for two constants.
FUNCTION uint32_t masked_or(uint32_t value, uint32_t mask, uint32_t bits) {
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(value) : "r"(mask), "r"(bits));
    return value;
}

// One half of a word, in both halves. It costs nothing as the operand of a multiply-add.
FUNCTION uint32_t repeat_half(uint32_t word, int half_index) {
    uint16_t halves[2];
    asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(word));
    asm("mov.b32 %0, {%1, %1};" : "=r"(word) : "h"(halves[half_index]));
    return word;
}

FUNCTION uint32_t bf16_pair_fma(uint32_t first, uint32_t second, uint32_t addend) {
    uint32_t result;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(first), "r"(second), "r"(addend));
    return result;
}

FUNCTION uint32_t f16_pair_fma(uint32_t first, uint32_t second, uint32_t addend) {
    uint32_t result;
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(first), "r"(second), "r"(addend));
    return result;
}

// One instruction: a result too small to be normal is zero.
FUNCTION float quick_exp2(float power) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
    return power;
}

FUNCTION uint32_t f16_pair(float low, float high) {
    uint32_t bits;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

FUNCTION Words4 load_once(const Words4 *address) {
    Words4 words;
    asm(LOAD_ONCE ".v4.u32 {%0, %1, %2, %3}, [%4], %5;"
        : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
        : "l"(address), "l"(leaves_first()));
    return words;
}

// sums (16 by 8) += left (16 by 16) * right (16 by 8). Lane 4g + t has columns 2t and 2t + 1 of rows g and
// g + 8 of the sums, and rows 2t, 2t + 1 and 2t + 8, 2t + 9 of column g on the right. tile.h shows the left.
#define MULTIPLY_AS(type)                                                                                    \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                                       \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                    \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                         \
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_low), "r"(right_high))

FUNCTION void multiply_bf16(Floats4 &sums, Words4 left, uint32_t right_low, uint32_t right_high) {
    MULTIPLY_AS("bf16");
}

FUNCTION void multiply_f16(Floats4 &sums, Words4 left, uint32_t right_low, uint32_t right_high) {
    MULTIPLY_AS("f16");
}

// Four 8 by 8 matrices from threadgroup memory. Lane 8m + r points at row r of matrix m.
#define LOAD_MATRICES(order)                                                                                 \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" order ".shared.b16 {%0, %1, %2, %3}, [%4];"                 \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])                            \
                 : "r"(shared_address(row))                                                                  \
                 : "memory")

FUNCTION Words4 load_matrices(const Words4 *row) {
    Words4 words;
    LOAD_MATRICES("");
    return words;
}

FUNCTION Words4 load_matrices_transposed(const Words4 *row) {
    Words4 words;
    LOAD_MATRICES(".trans");
    return words;
}

// A thread's copies to threadgroup memory land some time before copies_await lets it past their batch.
FUNCTION void copy_start(Words4 *target, const Words4 *source) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(target)), "l"(source)
                 : "memory");
}

FUNCTION void copies_close_batch() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int BATCHES_LEFT>
FUNCTION void copies_await() {
    asm volatile("cp.async.wait_group %0;" ::"n"(BATCHES_LEFT) : "memory");
}
