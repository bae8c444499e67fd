// MLX keeps a quantized module as X.weight, which holds the codes, with X.scales and X.biases beside it.
#pragma once

#include "weights/tensor_set.h"

// The dtype of the codes. Until they are joined, such a tensor has this as its foreign type and yet has
// weights: F32 ones, which are as large.
#define MLX_WORDS "U32"

// Makes each module of a finished set one tensor, by the settings in config.json. A module that does not
// fit them, or whose form Dunlin lacks, becomes foreign.
bool mlx_join_modules(TensorSet *set, const Json *config, Error *error);
