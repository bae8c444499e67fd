// What the files that provide weights_split share.
#pragma once

#include "weights/types.h"

// Splits one block of a type that has a grid, into an empty slice.
void split_grid_block(WeightType type, const void *block, Slice *slice);
