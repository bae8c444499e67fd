// A step of a drafter's own, as it is put together.
#pragma once

#include "backend/ops.h"

// Owns its arrays, which hold any step within the back end's limits.
typedef struct DraftStep {
    Step step; // a view of them
    Run *runs;
    int32_t *tokens;
    Position *positions;
    int32_t *outputs;
} DraftStep;

// The caller frees the zeroed `draft` whether or not this succeeds.
bool draft_step_init(DraftStep *draft, StepLimits limits, Error *error);
void draft_step_free(DraftStep *draft);

void draft_step_clear(DraftStep *draft);

// Starts a run, whose rows are counted as they are added.
void draft_step_add_run(DraftStep *draft, Run run);
void draft_step_add_row(DraftStep *draft, int32_t token, int position, bool is_output);
