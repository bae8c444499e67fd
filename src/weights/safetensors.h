// A Hugging Face or MLX folder: config.json beside model.safetensors, or beside shards and their index.
#pragma once

#include "weights/tensor_set.h"

// Maps the folder's weights into `set` and finishes it. The caller owns the result, which is config.json.
// Errors name the file.
Json *safetensors_read(const char *folder, TensorSet *set, Error *error);
