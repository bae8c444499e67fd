// A row of logits as log-probabilities. The same logits give the same bits.
#pragma once

#include "engine/request.h"

Logprobs logprobs_of(const float *logits, int count, int32_t drawn, int alternative_count);
