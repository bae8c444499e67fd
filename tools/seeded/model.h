#pragma once

#include "base/pool.h"
#include "mix.h"

// Writes a model with made-up weights. The bytes depend on the shape, the mix and the seed, and nothing else.
bool seeded_model_write(const Shape *shape, Mix mix, uint32_t seed, Pool *pool, const char *path,
                        Error *error);
