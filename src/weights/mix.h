// Which type each tensor of a 16-bit checkpoint gets under --quant.
#pragma once

#include "weights/checkpoint.h"

// `quant` is QUANT_Q8 or QUANT_Q4. `is_tied` says that the embedding is the head too. Tensors that are to
// stay as they are get their own type back.
WeightType mix_choose(const Tensor *tensor, Quant quant, bool is_tied);

bool mix_is_head(const Tensor *tensor);
