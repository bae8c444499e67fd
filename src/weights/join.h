#pragma once

#include "weights/types.h"

// The reverse of weights_split, for the quantized types that quantize_row writes: packs the slice's first
// `count` weights, a multiple of the block size.
void slice_join(WeightType type, const Slice *slice, int count, void *blocks);
