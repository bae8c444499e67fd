// From floats to the stored types.
#pragma once

#include "weights/types.h"

// Writes `columns` values, a multiple of the type's block size, as blocks with the least error it can find.
// The type is F32, F16, BF16, Q8_0, Q4_0, Q5_0, Q4_K, Q5_K or Q6_K.
// The result means nothing unless every value is within f16's range.
void quantize_row(WeightType type, const float *values, int columns, void *blocks);
