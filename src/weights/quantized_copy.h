// Quantizing at load. The copy is a GGUF file that holds only the quantized matrices, under the source's own
// names; all else is still read from the source.
#pragma once

#include "weights/tensor_set.h"

// Points the matrices of `set`, which was read from `path`, at a copy: one kept by an earlier start, or a new
// one. The copy's bytes join the set. `notice` gets a line if the user should know something.
bool quantized_copy_apply(TensorSet *set, const char *path, const CheckpointOptions *options, bool is_tied,
                          Error *notice, Error *error);

// The bytes of all tensors, were that done.
size_t quantized_copy_size(const TensorSet *set, const CheckpointOptions *options, bool is_tied);
