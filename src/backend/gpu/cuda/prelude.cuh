// CUDA's words for the shared kernels. kernels/shared.inc says what each means.
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#define HOPPER (__CUDA_ARCH__ >= 900)

#define DEVICE
#define SHARED
#define THREAD
#define CONSTANT const
#define ADDRESS(type) type *
#define PURE __host__ __device__ __forceinline__ constexpr
#define FUNCTION __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define KEEP_LOOP _Pragma("unroll 1")

#include "backend/gpu/cuda/vectors.cuh"

struct Place {
    int x;
    int y;
    int z;
    int thread;
    int threads;
};

// A kernel lets the next one start at once. That one waits in await_inputs, and fetches its weights until
// then.
#define KERNEL(name, Arguments, max_threads, groups)                                                         \
    FUNCTION void name##_body(const Arguments &arguments, Place place);                                      \
    extern "C" __global__ void __launch_bounds__(max_threads, groups)                                        \
        name(const __grid_constant__ Arguments arguments) {                                                  \
        release_next_kernel();                                                                               \
        name##_body(arguments,                                                                               \
                    {int(blockIdx.x), int(blockIdx.y), int(blockIdx.z), int(threadIdx.x), int(blockDim.x)}); \
    }                                                                                                        \
    FUNCTION void name##_body(const Arguments &arguments, Place place)

#define THREADGROUP(Type, name)                                                                              \
    __shared__ Type name##_storage;                                                                          \
    Type *name = &name##_storage

FUNCTION void release_next_kernel() {
#if HOPPER
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

FUNCTION void await_inputs() {
#if HOPPER
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Warps may reach this from different places in the code, as they do when their weights differ in type.
FUNCTION void group_barrier() {
    __barrier_sync(0);
}

FUNCTION void warp_barrier() {
    __syncwarp();
}

FUNCTION float shuffle_xor(float value, int distance) {
    return __shfl_xor_sync(~0U, value, distance);
}

FUNCTION uint32_t shared_add(uint32_t *sum, uint32_t value) {
    return atomicAdd(sum, value);
}

// A whole warp calls this. `start` and `bytes` are multiples of 16.
FUNCTION void prefetch(const void *start, int bytes, int lane) {
#if HOPPER
    if (lane == 0) {
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
    }
#else
    for (int at = lane * 128; at < bytes; at += 32 * 128) {
        asm volatile("prefetch.global.L2 [%0];" ::"l"((const char *)start + at));
    }
#endif
}

// What is read once leaves the cache first. Else the weights would push out all code and activations.
FUNCTION uint64_t leaves_first() {
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    return policy;
}

#define LOAD_ONCE "ld.global.nc.L1::no_allocate.L2::cache_hint"

FUNCTION uint32_t load_once(const uint32_t *address) {
    uint32_t value;
    asm(LOAD_ONCE ".u32 %0, [%1], %2;" : "=r"(value) : "l"(address), "l"(leaves_first()));
    return value;
}

FUNCTION uint16_t load_once(const uint16_t *address) {
    uint16_t value;
    asm(LOAD_ONCE ".u16 %0, [%1], %2;" : "=h"(value) : "l"(address), "l"(leaves_first()));
    return value;
}

FUNCTION uint32_t float_to_bits(float value) {
    return __float_as_uint(value);
}

FUNCTION float float_from_bits(uint32_t bits) {
    return __uint_as_float(bits);
}

FUNCTION float f16_to_float(uint16_t bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

FUNCTION uint16_t f16_from_float(float value) {
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

FUNCTION uint32_t bf16_pair(float low, float high) {
    uint32_t bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

// Right to two last places, and without the slow path of a true division.
FUNCTION float quick_divide(float dividend, float divisor) {
    return __fdividef(dividend, divisor);
}

struct Turn {
    float sine;
    float cosine;
};

// Not inlined: reducing a large angle takes much code.
__device__ __noinline__ Turn turn_by(float angle) {
    Turn turn;
    sincosf(angle, &turn.sine, &turn.cosine);
    return turn;
}
