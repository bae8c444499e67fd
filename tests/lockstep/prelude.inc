// The lockstep driver's words for the shared kernels. kernels/shared.inc says what each means.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

extern "C" {
#include "base/numbers.h"
#include "lockstep/fibers.h"
}

using std::cos, std::exp, std::exp2, std::fma, std::fmax, std::fmin, std::log, std::log1p, std::max, std::min;
using std::fabs, std::rint, std::sin, std::sqrt;

#define HOPPER 0

#define DEVICE
#define SHARED
#define THREAD
#define CONSTANT const
#define ADDRESS(type) type *
#define PURE constexpr
#define FUNCTION inline
#define UNROLL
#define KEEP_LOOP

#include "backend/gpu/cuda/vectors.cuh"

struct Place {
    int x;
    int y;
    int z;
    int thread;
    int threads;
};

#define KERNEL(name, Arguments, max_threads, groups)                                                         \
    static void name##_body(const Arguments &arguments, Place place);                                        \
    static void name(const void *arguments, Place place) {                                                   \
        if (place.threads > (max_threads)) {                                                                 \
            fiber_fail("a launch has more threads than its kernel allows");                                  \
        }                                                                                                    \
        name##_body(*static_cast<const Arguments *>(arguments), place);                                      \
    }                                                                                                        \
    static void name##_body(const Arguments &arguments, Place place)

// What the running threadgroup has. Its memory starts as NaNs.
static struct {
    alignas(128) uint8_t declared[32 << 10]; // Metal's limit
    size_t declared_size;                    // used so far; 0 until a thread declares it
    std::vector<uint8_t> asked;
    bool has_awaited[FIBER_LIMIT];
} threadgroup;

template <typename Type>
Type *declare_memory() {
    static_assert(sizeof(Type) <= sizeof threadgroup.declared, "Metal allows 32 KiB of threadgroup memory");
    if (threadgroup.declared_size == 0) {
        threadgroup.declared_size = sizeof(Type);
        memset(threadgroup.declared, 0xff, sizeof(Type));
    }
    return reinterpret_cast<Type *>(threadgroup.declared);
}

// A second declaration in one kernel would share the first one's memory, and so does not compile.
#define THREADGROUP(Type, name)                                                                              \
    Type *const only_declaration = declare_memory<Type>();                                                   \
    Type *name = only_declaration

// The value that one lane offered.
template <typename Type>
Type offer_of(const FiberOffer *offers, int lane) {
    Type value;
    memcpy(&value, offers[lane].bytes, sizeof value);
    return value;
}

inline int own_lane() {
    return fiber_thread() % FIBER_LANES;
}

inline void await_inputs() {
    threadgroup.has_awaited[fiber_thread()] = true;
}

inline void group_barrier() {
    fiber_barrier();
}

inline void warp_barrier() {
    fiber_exchange("", 0);
}

inline float shuffle_xor(float value, int distance) {
    return offer_of<float>(fiber_exchange(&value, sizeof value), own_lane() ^ distance);
}

inline uint32_t shared_add(uint32_t *sum, uint32_t value) {
    *sum += value;
    return *sum - value;
}

inline void prefetch(const void *start, int bytes, int) {
    if ((reinterpret_cast<uintptr_t>(start) | uintptr_t(bytes)) % 16 != 0) {
        fiber_fail("a prefetch is not aligned");
    }
}

template <typename Type>
Type load_once(const Type *address) {
    return *address;
}

inline uint32_t bf16_pair(float low, float high) {
    return bf16_from_float(low) | uint32_t(bf16_from_float(high)) << 16;
}

inline float quick_divide(float dividend, float divisor) {
    return dividend / divisor;
}

inline float rsqrt(float value) {
    return 1.0F / sqrt(value);
}

struct Turn {
    float sine;
    float cosine;
};

inline Turn turn_by(float angle) {
    return {sin(angle), cos(angle)};
}
