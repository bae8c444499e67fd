// What the op tests expect: a value worked out in double, and how far rounding may carry a back end from it.
//
// No tolerance is picked by hand. Each rounding that an arithmetic permits is taken as independent noise,
// and a reference carries that noise's variance through its sums beside the value. A wrong index adds an
// error as large as a whole term, which is hundreds of times what rounding that term can add.
#pragma once

#include <math.h>

#include "support/rig.h"

typedef struct Estimate {
    double value;
    double variance;
} Estimate;

// The variance that one rounding adds, over the value's square: an even spread of up to half a last place.
#define F32_NOISE (0x1p-48 / 3)
#define F16_NOISE (0x1p-22 / 3)
#define BF16_NOISE (0x1p-16 / 3)

// The same for exp, sin and their like, which fast versions get right to a few last places.
#define FUNCTION_NOISE (64 * F32_NOISE)

static inline double square(double value) {
    return value * value;
}

static inline double sigmoid(double value) {
    return 1 / (1 + exp(-value));
}

static inline double silu(double value) {
    return value * sigmoid(value);
}

// With the noise of computing it.
Estimate estimate_activation(Activation activation, Estimate input);

// Takes `count` values as they are, then norms them if there is a weight.
void estimate_norm(const float *values, const float *weight, float epsilon, int count, Estimate *normed);

// Adds the noise of keeping a row as a ROWS_OPERAND: bf16 on a GPU, and else f32.
void estimate_operand(Arithmetic arithmetic, Estimate *row, int width);

// Adds the noise of rounding a row to int8, with one scale for each `block_size` values.
void estimate_int8(Estimate *row, int width, int block_size);

// Adds the noise of rounding a row for weights of this type.
void estimate_rounded_input(Arithmetic arithmetic, WeightType type, Estimate *row, int width);

// Adds the rest of the noise that comes with each term of a product: the rounding of the weight, and that of
// the f32 sum which the term joins.
void estimate_terms(Arithmetic arithmetic, Estimate *row, int width);

// One output of a matrix, from an input that has been through estimate_terms.
Estimate estimate_product(Arithmetic arithmetic, const TwinMatrix *twin, int output, const Estimate *input,
                          double bias);

// activation(gate) * up
Estimate estimate_gated(Activation activation, Estimate gate, Estimate up);

// Fails if a value is far out.
void assert_each_near(const Rig *rig, int row, const float *actual, const Estimate *expected, int width);

// Also fails if the row as a whole is further out than independent noise would leave it. Not for the output
// of a head, all of which moves together when one score is rounded.
void assert_row_near(const Rig *rig, int row, const float *actual, const Estimate *expected, int width);
