// The kernels, from their source to a GPU's machine code.
//
// The source is parsed once. A kernel is compiled when it is first launched, and a matmul anew for each width
// and mix of weight types, so a model pays only for what it uses. macOS keeps the results between runs.
// The caller holds a pool open around each of these functions.
#pragma once

#include "backend/gpu/launch.h"
#include "backend/gpu/metal/api.h"

typedef struct Pipelines Pipelines;

// Both are borrowed. The caller owns the result.
Pipelines *pipelines_create(const MetalApi *api, Object device, Error *error);
void pipelines_free(Pipelines *pipelines);

// The pipeline that can run the launch, borrowed, or NULL.
Object pipelines_find(Pipelines *pipelines, const Launch *launch, Error *error);
