// Metal's words for the shared kernels. kernels/shared.inc says what each means.
//
// All that the kernels take from Metal's library is named in this file. Its namespace stays closed, so that a
// name which Apple adds to it cannot clash with one of ours.
#pragma once

#include <metal_stdlib>

// Safe maths still contracts within a statement.
#pragma METAL fp contract(off)

using metal::cos;
using metal::exp;
using metal::exp2;
using metal::fabs;
using metal::fma;
using metal::fmax;
using metal::fmin;
using metal::log;
using metal::max;
using metal::min;
using metal::rint;
using metal::rsqrt;
using metal::sin;
using metal::sqrt;

// The members of a kernel's arguments point to data, so what has no type is given that of bytes.
template <typename Type>
struct Pointee {
    typedef Type Itself;
};

template <>
struct Pointee<void> {
    typedef uint8_t Itself;
};

#define DEVICE device
#define SHARED threadgroup
#define THREAD thread
#define CONSTANT constant
#define ADDRESS(type) device Pointee<type>::Itself *
#define PURE inline __attribute__((always_inline)) constexpr
#define FUNCTION inline __attribute__((always_inline))
#define UNROLL _Pragma("clang loop unroll(full)")
#define UNROLL_BY_FOUR _Pragma("clang loop unroll_count(4)")
#define KEEP_LOOP _Pragma("clang loop unroll(disable)")

typedef float2 Floats2;
typedef float4 Floats4;
typedef uint2 Words2;
typedef uint4 Words4;

struct PlaceFields {
    int x;
    int y;
    int z;
    int thread_index;
    int threads;
};
typedef thread const PlaceFields &Place;

// Without a limit on its threads, a kernel may be given so many registers that a large group cannot run.
#define KERNEL(name, Arguments, max_threads, groups)                                                         \
    enum {                                                                                                   \
        name##_most_threads = (max_threads)                                                                  \
    };                                                                                                       \
    [[max_total_threads_per_threadgroup(max_threads)]] kernel void name(                                     \
        constant Arguments &arguments [[buffer(0)]], uint3 group_place [[threadgroup_position_in_grid]],     \
        uint3 thread_place [[thread_position_in_threadgroup]], uint3 group_size [[threads_per_threadgroup]])

// cmake/metal_source.cmake opens each kernel's body with this. The remainder tells the compiler that the
// index is not negative, which makes shifts of its divisions.
#define FIND_PLACE                                                                                           \
    const PlaceFields place = {int(group_place[0]), int(group_place[1]), int(group_place[2]),                \
                               int(thread_place[0] % 1024U), int(group_size[0])}

// On a processor, where the tests run this text, the threads' memory is not shared unless they see to it.
#ifndef THREADGROUP_STORAGE
#define THREADGROUP_STORAGE(name) name
#endif

#define THREADGROUP(Type, name)                                                                              \
    threadgroup Type THREADGROUP_STORAGE(storage);                                                           \
    threadgroup Type *name = &storage

// Kernels do not overlap here.
FUNCTION void await_inputs() {
}

FUNCTION void group_barrier() {
    metal::threadgroup_barrier(metal::mem_flags::mem_device | metal::mem_flags::mem_threadgroup);
}

// Orders threadgroup memory alone.
FUNCTION void light_barrier() {
    metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);
}

FUNCTION void warp_barrier() {
    metal::simdgroup_barrier(metal::mem_flags::mem_threadgroup);
}

FUNCTION float shuffle_xor(float value, int distance) {
    return metal::simd_shuffle_xor(value, ushort(distance));
}

FUNCTION uint32_t shared_add(threadgroup uint32_t *sum, uint32_t value) {
    return metal::atomic_fetch_add_explicit((threadgroup metal::atomic_uint *)sum, value,
                                            metal::memory_order_relaxed);
}

FUNCTION void prefetch(device const void *, int, int) {
}

FUNCTION uint32_t load_once(device const uint32_t *address) {
    return *address;
}

FUNCTION uint16_t load_once(device const uint16_t *address) {
    return *address;
}

FUNCTION uint32_t float_to_bits(float value) {
    return as_type<uint32_t>(value);
}

FUNCTION float float_from_bits(uint32_t bits) {
    return as_type<float>(bits);
}

FUNCTION float f16_to_float(uint16_t bits) {
    return float(as_type<half>(bits));
}

FUNCTION uint16_t f16_from_float(float value) {
    return as_type<uint16_t>(half(value));
}

// To the nearest, ties to even. The M1 and M2 have no instruction for it.
FUNCTION uint32_t bf16_bits(float value) {
    uint32_t bits = float_to_bits(value);
    return (bits & 0x7fffffffU) > 0x7f800000U ? 0x7fc0U : (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16;
}

FUNCTION uint32_t bf16_pair(float low, float high) {
    return bf16_bits(low) | bf16_bits(high) << 16;
}

// Metal's fast division promises nothing for an infinite divisor, which a sigmoid meets.
FUNCTION float quick_divide(float dividend, float divisor) {
    return dividend / divisor;
}

FUNCTION float quick_exp2(float power) {
    return metal::fast::exp2(power);
}

// Metal has none. The quotient undoes the rounding of the sum.
FUNCTION float log1p(float value) {
    float sum = 1.0F + value;
    return sum == 1.0F || sum == INFINITY ? value : log(sum) * (value / (sum - 1.0F));
}

struct Turn {
    float sine;
    float cosine;
};

FUNCTION Turn turn_by(float angle) {
    return {sin(angle), cos(angle)};
}

// ---- Matrices of 8 by 8. A lane has two neighbours in one row of each. ----

FUNCTION int matrix_row(int lane) {
    return lane / 16 * 4 + lane / 2 % 4;
}

// Which of the row's four pairs.
FUNCTION int matrix_pair(int lane) {
    return lane / 8 % 2 * 2 + lane % 2;
}

// left * right + sums. The whole warp calls this.
FUNCTION Floats2 multiply_add(Floats2 left, Floats2 right, Floats2 sums) {
    metal::simdgroup_float8x8 left_matrix;
    metal::simdgroup_float8x8 right_matrix;
    metal::simdgroup_float8x8 sums_matrix;
    metal::simdgroup_float8x8 result;
    reinterpret_cast<thread float2 &>(left_matrix.thread_elements()) = left;
    reinterpret_cast<thread float2 &>(right_matrix.thread_elements()) = right;
    reinterpret_cast<thread float2 &>(sums_matrix.thread_elements()) = sums;
    metal::simdgroup_multiply_accumulate(result, left_matrix, right_matrix, sums_matrix);
    return reinterpret_cast<thread float2 &>(result.thread_elements());
}
