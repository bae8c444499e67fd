#pragma once

#include "base/pool.h"
#include "mix.h"

// Writes a model with made-up weights. The bytes depend on the shape, the mix and the seed, and nothing else.
// `mtp` gives a hybrid its head for multi-token prediction.
bool seeded_model_write(const Shape *shape, bool mtp, Mix mix, uint32_t seed, Pool *pool, const char *path,
                        Error *error);

// The same for a DFlash 2 draft of such a model, with the sizes that the published ones have.
bool seeded_draft_write(const Shape *target, Mix mix, uint32_t seed, Pool *pool, const char *path,
                        Error *error);
