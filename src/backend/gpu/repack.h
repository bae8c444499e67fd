// From a file's blocks to the tiles of kernels/tile.h, without requantizing.
#pragma once

#include "backend/gpu/launch.h"
#include "weights/types.h"

// Fills in all of the matrix but its addresses.
DeviceMatrix repack_describe(const Weights *weights);

// Writes one strip, of tile_columns * tile_bytes bytes. `row_order` is as for create_matrix.
void repack_strip(const Weights *weights, const int32_t *row_order, const DeviceMatrix *matrix, int strip,
                  uint8_t *tiles);
