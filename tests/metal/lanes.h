// What the lanes of an Apple GPU do together. It is kept apart from the kernels so that it runs unsanitized.
#pragma once

#include <stdint.h>

#include "lockstep/fibers.h"

enum {
    THREADGROUP_MEMORY_LIMIT = 32 << 10
};

typedef struct LanePair {
    float members[2];
} LanePair;

float half_to_float(uint16_t bits);
uint16_t half_from_float(float value);

// Comes before each threadgroup.
void lanes_forget_memory(void);
// The running threadgroup's memory. It starts as NaNs, and the sanitizer guards what lies past `size`.
void *lanes_shared_memory(size_t size);

float lanes_shuffle_xor(float value, int distance);

// left * right + sums, of matrices of 8 by 8.
LanePair lanes_multiply_add(LanePair left, LanePair right, LanePair sums);
