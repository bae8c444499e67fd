// The gated delta net. Prompts go row by row too, so a chunk's length never changes a bit.
//
// A slot holds the states as [value head][strip][key][value of the strip], and then the convolution's last
// inputs as [head of the mixed rows][row, the oldest first][channel].
#include "backend/cpu/processor.h"
#include "base/numbers.h"

enum {
    KEPT_ROWS = DELTA_TAPS - 1,
    ROWS_AT_ONCE = 32, // a strip stays in the nearest cache for this many rows
};

typedef struct Delta {
    const Processor *processor;
    const DeltaOp *op;
    size_t size;
    float *convolved; // [head of the mixed rows][row][size]
} Delta;

typedef struct Workspace {
    float state[MAX_DELTA_SIZE * MAX_DELTA_SIZE]; // for runs that do not commit
    float outputs[ROWS_AT_ONCE * MAX_DELTA_SIZE];
    float decays[ROWS_AT_ONCE];
    float strengths[ROWS_AT_ONCE];
} Workspace;

static int mixed_heads(DeltaShape shape) {
    return 2 * shape.key_heads + shape.value_heads;
}

static size_t state_floats(DeltaShape shape) {
    return (size_t)shape.value_heads * (size_t)shape.head_size * (size_t)shape.head_size;
}

size_t cpu_state_size(const Backend *backend, DeltaShape shape) {
    (void)backend;
    return (state_floats(shape) + (size_t)mixed_heads(shape) * KEPT_ROWS * (size_t)shape.head_size) *
           sizeof(float);
}

Needs cpu_delta_needs(const Processor *processor, DeltaShape shape) {
    size_t channels = (size_t)mixed_heads(shape) * (size_t)shape.head_size;
    return (Needs){
        .shared = (size_t)processor->base.options.limits.rows * channels * sizeof(float),
        .worker = sizeof(Workspace),
    };
}

static float *convolved(const Delta *delta, int head, int row) {
    return delta->convolved +
           ((size_t)head * (size_t)delta->processor->step->row_count + (size_t)row) * delta->size;
}

// ---- The convolution ----

static void gather_taps(const Delta *delta, int head, float *taps) {
    const float *source = vector_values(delta->op->taps) + (size_t)head * delta->size * DELTA_TAPS;
    for (size_t channel = 0; channel < delta->size; channel++) {
#pragma GCC unroll 4
        for (size_t tap = 0; tap < DELTA_TAPS; tap++) {
            taps[tap * delta->size + channel] = source[channel * DELTA_TAPS + tap];
        }
    }
}

static void convolve_run(const Delta *delta, int head, const float *taps, const Run *run, int first_row) {
    static const float zeros[MAX_DELTA_SIZE];
    const Kernels *kernels = &delta->processor->kernels;
    const DeltaOp *op = delta->op;
    int size = op->shape.head_size;
    float *kept = (float *)unit_bytes(op->states, run->slot) + state_floats(op->shape) +
                  (size_t)head * KEPT_ROWS * delta->size;
    const float *inputs[DELTA_TAPS];
    for (size_t tap = 0; tap < KEPT_ROWS; tap++) {
        inputs[tap] = run->history > 0 ? kept + tap * delta->size : zeros;
    }
    for (int row = first_row; row < first_row + run->row_count; row++) {
        float *output = convolved(delta, head, row);
        inputs[KEPT_ROWS] = row_values(op->mixed, row) + (size_t)head * delta->size;
        kernels->convolve(inputs, taps, size, output);
        memmove(inputs, inputs + 1, KEPT_ROWS * sizeof *inputs);
        if (head < 2 * op->shape.key_heads) {
            float factor = 1 / sqrtf(kernels->sum_squares(output, size) + 1e-6F);
            kernels->scale(output, head < op->shape.key_heads ? factor / sqrtf((float)size) : factor, NULL,
                           size, output);
        }
    }
    for (size_t tap = 0; run->commits && tap < KEPT_ROWS; tap++) {
        memmove(kept + tap * delta->size, inputs[tap], delta->size * sizeof *kept);
    }
}

static void convolve_head(void *context, int head, int worker) {
    (void)worker;
    const Delta *delta = context;
    const Step *step = delta->processor->step;
    float taps[DELTA_TAPS * MAX_DELTA_SIZE];
    gather_taps(delta, head, taps);
    for (int run = 0; run < step->run_count; run++) {
        convolve_run(delta, head, taps, &step->runs[run], delta->processor->first_rows[run]);
    }
}

// ---- The recurrence ----

static float softplus(float value) {
    return value > 20 ? value : log1pf(expf(value));
}

static void recur_rows(const Delta *delta, int head, float *state, int first_row, int row_count,
                       Workspace *workspace) {
    const Kernels *kernels = &delta->processor->kernels;
    const DeltaOp *op = delta->op;
    DeltaShape shape = op->shape;
    for (int row = 0; row < row_count; row++) {
        float decay = row_values(op->decay, first_row + row)[head] + vector_values(op->decay_bias)[head];
        workspace->decays[row] = expf(vector_values(op->decay_rate)[head] * softplus(decay));
        workspace->strengths[row] = 1 / (1 + expf(-row_values(op->strength, first_row + row)[head]));
    }
    int key_head = op->tiled_heads ? head % shape.key_heads : head / (shape.value_heads / shape.key_heads);
    for (size_t first = 0; first < delta->size; first += STRIP_SIZE) {
        kernels->recur(&(Recurrence){
            .size = shape.head_size,
            .row_count = row_count,
            .state = state + first * delta->size,
            .queries = convolved(delta, key_head, first_row),
            .keys = convolved(delta, shape.key_heads + key_head, first_row),
            .values = convolved(delta, 2 * shape.key_heads + head, first_row) + first,
            .decays = workspace->decays,
            .strengths = workspace->strengths,
            .outputs = workspace->outputs + first,
        });
    }
    size_t start = (size_t)head * delta->size;
    for (int row = 0; row < row_count; row++) {
        float *output = workspace->outputs + (size_t)row * delta->size;
        cpu_normalize(kernels, output, op->output_norm, shape.head_size, output);
        kernels->swiglu(row_values(op->gate, first_row + row) + start, output, shape.head_size,
                        row_values(op->output, first_row + row) + start);
    }
}

static void recur_head(void *context, int task, int worker) {
    const Delta *delta = context;
    const Processor *processor = delta->processor;
    Workspace *workspace = worker_scratch(processor, worker);
    int head = task / processor->step->run_count;
    int index = task % processor->step->run_count;
    const Run *run = &processor->step->runs[index];

    size_t floats = delta->size * delta->size;
    float *stored = (float *)unit_bytes(delta->op->states, run->slot) + (size_t)head * floats;
    float *state = run->commits ? stored : workspace->state;
    if (run->history == 0) {
        memset(state, 0, floats * sizeof *state);
    } else if (!run->commits) {
        memcpy(state, stored, floats * sizeof *state);
    }
    for (int done = 0; done < run->row_count; done += ROWS_AT_ONCE) {
        recur_rows(delta, head, state, processor->first_rows[index] + done,
                   min_int(ROWS_AT_ONCE, run->row_count - done), workspace);
    }
}

void cpu_delta(Backend *backend, const DeltaOp *op) {
    const Processor *processor = (const Processor *)backend;
    Delta delta = {
        .processor = processor,
        .op = op,
        .size = (size_t)op->shape.head_size,
        .convolved = (float *)processor->shared.bytes,
    };
    pool_run(backend->options.pool, mixed_heads(op->shape), convolve_head, &delta);
    pool_run(backend->options.pool, op->shape.value_heads * processor->step->run_count, recur_head, &delta);
}
