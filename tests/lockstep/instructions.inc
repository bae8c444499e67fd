// The twin of cuda/instructions.cuh, written from the PTX manual.
#pragma once

#include "backend/gpu/kernels/common.inc"

inline uint8_t *launch_memory() {
    return threadgroup.asked.data();
}

inline uint32_t shuffle_from(uint32_t value, int lane) {
    return offer_of<uint32_t>(fiber_exchange(&value, sizeof value), lane);
}

inline bool any_lane(bool value) {
    const FiberOffer *offers = fiber_exchange(&value, sizeof value);
    return std::any_of(offers, offers + LANES, [](const FiberOffer &offer) { return offer.bytes[0] != 0; });
}

inline uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    uint64_t bytes = low | uint64_t(high) << 32;
    uint32_t result = 0;
    for (int at = 0; at < 4; at++) {
        result |= uint32_t(bytes >> (selector >> at * 4 & 7) * 8 & 0xff) << at * 8;
    }
    return result;
}

inline int afresh(int value) {
    return value;
}

inline uint32_t masked_or(uint32_t value, uint32_t mask, uint32_t bits) {
    return (value & mask) | bits;
}

inline uint16_t half_of(uint32_t word, int half_index) {
    return uint16_t(word >> half_index * 16);
}

inline uint32_t repeat_half(uint32_t word, int half_index) {
    return half_of(word, half_index) * 0x10001U;
}

// Subnormals are decoded as integers, which the processor does not stall on.
inline uint32_t bf16_pair_fma(uint32_t first, uint32_t second, uint32_t addend) {
    auto value = [](uint32_t word, int half_index) {
        uint16_t bits = half_of(word, half_index);
        double subnormal = (bits & 0x7f) * (bits >> 15 ? -0x1p-133 : 0x1p-133);
        return (bits & 0x7f80) == 0 ? subnormal : double(bf16_to_float(bits));
    };
    auto result = [&](int at) { return float(value(first, at) * value(second, at) + value(addend, at)); };
    return bf16_pair(result(0), result(1));
}

inline uint32_t f16_pair(float low, float high) {
    return f16_from_float(low) | uint32_t(f16_from_float(high)) << 16;
}

inline uint32_t f16_pair_fma(uint32_t first, uint32_t second, uint32_t addend) {
    auto result = [&](int at) {
        return fma(f16_to_float(half_of(first, at)), f16_to_float(half_of(second, at)),
                   f16_to_float(half_of(addend, at)));
    };
    return f16_pair(result(0), result(1));
}

inline float quick_exp2(float power) {
    return exp2(power);
}

// The first lane to run after the exchange multiplies for all.
template <float (*WIDEN)(uint16_t)>
void multiply_matrices(Floats4 &sums, Words4 left, uint32_t right_low, uint32_t right_high) {
    struct Operands {
        uint32_t left[4];
        uint32_t right[2];
    };
    static float products[16][8];
    static unsigned readers;
    Operands own = {{left[0], left[1], left[2], left[3]}, {right_low, right_high}};
    const FiberOffer *offers = fiber_exchange(&own, sizeof own);
    if (readers++ % LANES == 0) {
        float lefts[16][16];
        float rights[16][8];
        for (int at = 0; at < LANES * 4; at++) {
            int lane = at / 4;
            Operands operands = offer_of<Operands>(offers, lane);
            int depth = at / 2 % 2 * 8 + lane % 4 * 2 + at % 2;
            lefts[lane / 4][depth] = WIDEN(half_of(operands.left[at & 2], at % 2));
            lefts[lane / 4 + 8][depth] = WIDEN(half_of(operands.left[(at & 2) + 1], at % 2));
            rights[depth][lane / 4] = WIDEN(half_of(operands.right[at / 2 % 2], at % 2));
        }
        for (int row = 0; row < 16; row++) {
            float totals[8] = {};
            for (int depth = 0; depth < 16; depth++) {
                for (int column = 0; column < 8; column++) {
                    totals[column] += lefts[row][depth] * rights[depth][column];
                }
            }
            memcpy(products[row], totals, sizeof totals);
        }
    }
    int lane = own_lane();
    for (int at = 0; at < 4; at++) {
        sums[at] += products[lane / 4 + at / 2 * 8][lane % 4 * 2 + at % 2];
    }
}

inline void multiply_bf16(Floats4 &sums, Words4 left, uint32_t right_low, uint32_t right_high) {
    multiply_matrices<bf16_to_float>(sums, left, right_low, right_high);
}

inline void multiply_f16(Floats4 &sums, Words4 left, uint32_t right_low, uint32_t right_high) {
    multiply_matrices<f16_to_float>(sums, left, right_low, right_high);
}

inline void check_launch_memory(const Words4 *vector) {
    const uint8_t *start = reinterpret_cast<const uint8_t *>(vector);
    if (start < launch_memory() || start + sizeof *vector > launch_memory() + threadgroup.asked.size()) {
        fiber_fail("an access lies outside the threadgroup memory that the launch asked for");
    }
}

inline Words4 load_matrices(const Words4 *row) {
    check_launch_memory(row);
    const FiberOffer *rows = fiber_exchange(row, sizeof *row);
    int lane = own_lane();
    Words4 words;
    for (int matrix = 0; matrix < 4; matrix++) {
        words[matrix] = offer_of<Words4>(rows, matrix * 8 + lane / 4)[lane % 4];
    }
    return words;
}

inline Words4 load_matrices_transposed(const Words4 *row) {
    check_launch_memory(row);
    const FiberOffer *rows = fiber_exchange(row, sizeof *row);
    int lane = own_lane();
    Words4 words = {};
    for (int at = 0; at < 8; at++) {
        Words4 source = offer_of<Words4>(rows, at / 2 * 8 + lane % 4 * 2 + at % 2);
        words[at / 2] |= uint32_t(half_of(source[lane / 8], lane / 4 % 2)) << at % 2 * 16;
    }
    return words;
}

// A copy spoils its target at once and lands as late as it may, so that both early and late use show.
struct PendingCopies {
    struct Copy {
        Words4 *target;
        const Words4 *source;
        int batch;
    };
    std::vector<Copy> copies;
    int closed_batches;
};

static PendingCopies pending_copies[FIBER_LIMIT];

inline void copy_start(Words4 *target, const Words4 *source) {
    check_launch_memory(target);
    PendingCopies &pending = pending_copies[fiber_thread()];
    memset(target, 0xff, sizeof *target);
    pending.copies.push_back({target, source, pending.closed_batches});
}

inline void copies_close_batch() {
    pending_copies[fiber_thread()].closed_batches++;
}

template <int BATCHES_LEFT>
void copies_await() {
    PendingCopies &pending = pending_copies[fiber_thread()];
    auto copy = pending.copies.begin();
    for (; copy != pending.copies.end() && copy->batch < pending.closed_batches - BATCHES_LEFT; ++copy) {
        *copy->target = *copy->source;
    }
    pending.copies.erase(pending.copies.begin(), copy);
}
