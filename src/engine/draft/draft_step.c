#include "engine/draft/draft_step.h"

#include <stdlib.h>

#include "base/memory.h"

bool draft_step_init(DraftStep *draft, StepLimits limits, Error *error) {
    draft->runs = memory_allocate((size_t)limits.runs, sizeof(Run), error);
    draft->tokens = memory_allocate((size_t)limits.rows, sizeof(int32_t), error);
    draft->positions = memory_allocate((size_t)limits.rows, sizeof(Position), error);
    draft->outputs = memory_allocate((size_t)limits.outputs, sizeof(int32_t), error);
    return draft->runs != NULL && draft->tokens != NULL && draft->positions != NULL && draft->outputs != NULL;
}

void draft_step_free(DraftStep *draft) {
    free(draft->runs);
    free(draft->tokens);
    free(draft->positions);
    free(draft->outputs);
}

void draft_step_clear(DraftStep *draft) {
    draft->step = (Step){.runs = draft->runs,
                         .tokens = draft->tokens,
                         .positions = draft->positions,
                         .outputs = draft->outputs};
}

void draft_step_add_run(DraftStep *draft, Run run) {
    run.row_count = 0;
    draft->runs[draft->step.run_count++] = run;
}

void draft_step_add_row(DraftStep *draft, int32_t token, int position, bool is_output) {
    Step *step = &draft->step;
    if (is_output) {
        draft->outputs[step->output_count++] = step->row_count;
    }
    draft->runs[step->run_count - 1].row_count++;
    draft->tokens[step->row_count] = token;
    draft->positions[step->row_count++] = (Position){{position, position, position}};
}
