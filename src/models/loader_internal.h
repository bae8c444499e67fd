// What the loader's files share.
#pragma once

#include "models/loader.h"

typedef struct Name {
    char text[160];
} Name;

typedef struct Shape {
    int rank;
    int sizes[TENSOR_MAX_RANK];
} Shape;

Name loader_name(const Loader *loader, const TensorRole *role);

// The name of a tensor of the present layer.
Name loader_layer_name(const Loader *loader, const char *stem, const char *suffix);

// Checks a tensor and counts it. NULL on failure.
const Tensor *loader_take(Loader *loader, const char *name, Shape shape);

// Puts weights on the back end, which there must be, and lets go of the file's copy.
Matrix *loader_place(Loader *loader, const Weights *weights, const int32_t *row_order);

// The basis that the file declares for a matrix. It has no signs if there is none, or no back end.
Rotation loader_rotation(Loader *loader, const TensorRole *role, int columns);
// Fails if the file declares one for this tensor.
void loader_refuse_rotation(Loader *loader, const char *name);

// Passes on what a fallible call made, and notes if that is nothing.
static inline void *made(Loader *loader, void *object) {
    loader->failed = loader->failed || !object;
    return object;
}
