// Gives a prompt that comes again its first token at once, from the row that its last token left before. The
// few rows between the cache and the prompt's end then share a step with that token.
//
// False means that the device failed, and the scheduler's `failure` says how.
#pragma once

#include "engine/scheduler.h"

// After a step: keeps the last row of each prompt that ended in it.
bool head_start_remember(Scheduler *scheduler);

// Between steps, for a waiting sequence that is about to start with `reused` tokens. `*over` is set if the
// token that it may get is the whole reply.
bool head_start_give(Scheduler *scheduler, Sequence *sequence, int reused, bool *over);
