// Made-up weights, for tests and benchmarks: valid blocks of any type, written without going through floats.
#pragma once

#include "weights/types.h"

// Writes `count` weights, a multiple of the block size, of a type that GGUF has. They have a mean near 0 and
// about this deviation; codes, multipliers and scales all vary.
void seeded_fill(WeightType type, size_t count, float deviation, uint64_t seed, void *blocks);

// The same as a new matrix of any type. The caller frees it with seeded_matrix_free.
bool seeded_matrix(WeightType type, int rows, int columns, float deviation, uint64_t seed, Weights *weights,
                   Error *error);
void seeded_matrix_free(Weights *weights);
