#include "backend/gpu/internal.h"
#include "base/numbers.h"

_Static_assert((int)PRODUCT_STORE == (int)MATMUL_STORE && (int)PRODUCT_ADD == (int)MATMUL_ADD &&
                   (int)PRODUCT_GATE == (int)MATMUL_GATE && (int)PRODUCT_PARTS == (int)MATMUL_MAX_PARTS,
               "the kernels' modes are the op's");

static DeviceNorm device_norm(Norm norm, int width) {
    return (DeviceNorm){gpu_address(norm.weight), norm.epsilon, width};
}

// ---- Rows ----

void gpu_embed(Backend *backend, const Matrix *table, Rows *output) {
    Gpu *gpu = (Gpu *)backend;
    const Step *step = gpu->step;
    EmbedArguments arguments = {gpu->device_step, gpu_object(table)->tiles, gpu_rows(gpu, output)};
    const float *embedding = step->embeddings;
    for (int row = 0; row < step->row_count; row++) {
        if (step->tokens[row] == TOKEN_EMBEDDED) {
            size_t start = (size_t)row * (size_t)arguments.output.stride * sizeof(float);
            queue_upload(gpu->queue, arguments.output.data + start, embedding,
                         (size_t)output->width * sizeof(float));
            embedding += output->width;
        }
    }
    Grid grid = {step->row_count, arguments.table.tile_columns, 1};
    queue_add(gpu->queue, KERNEL_EMBED, grid, TILE_COLUMNS)->arguments.embed = arguments;
}

static void normalize(Gpu *gpu, NormalizeArguments arguments, int row_count) {
    int threads = min_int(arguments.input.stride / 4, 1024);
    queue_add(gpu->queue, KERNEL_NORMALIZE, (Grid){row_count, 1, 1}, threads)->arguments.normalize =
        arguments;
}

void gpu_copy(Backend *backend, const Rows *input, Rows *output) {
    Gpu *gpu = (Gpu *)backend;
    NormalizeArguments arguments = {.input = gpu_rows(gpu, input), .output = gpu_rows(gpu, output)};
    normalize(gpu, arguments, gpu->step->row_count);
}

// ---- Matmul ----

static void cut_into_units(MatmulArguments *arguments, int unit_rows) {
    arguments->unit_count = 0;
    for (int part = 0; part < PRODUCT_PARTS; part++) {
        arguments->unit_count += divide_up(arguments->parts[part].matrix.rows, unit_rows);
        arguments->unit_ends[part] = arguments->unit_count;
    }
}

static void multiply_exactly(Gpu *gpu, MatmulArguments arguments, int row_count) {
    cut_into_units(&arguments, 1);
    arguments.row_count = row_count;
    int outputs = arguments.mode == PRODUCT_GATE ? arguments.unit_count / 2 : arguments.unit_count;
    Grid grid = {outputs, divide_up(row_count, PLAIN_MATMUL_ROWS), 1};
    queue_add(gpu->queue, KERNEL_MATMUL_PLAIN, grid, LANES)->arguments.matmul = arguments;
}

static void multiply_generated(Gpu *gpu, MatmulArguments arguments, int row_count) {
    cut_into_units(&arguments, TILE_ROWS);
    arguments.row_count = row_count;
    // The team fixes the order of the sums, so only the weights' shape may choose it. Few strips need large
    // teams to keep enough reads in flight.
    bool has_few_strips = arguments.mode != PRODUCT_GATE && arguments.unit_count <= 512;
    arguments.team_warps = has_few_strips ? GENERATED_WARPS : GENERATED_WARPS / 2;
    KernelId kernel = row_count <= 8    ? KERNEL_MATMUL_8
                      : row_count <= 16 ? KERNEL_MATMUL_16
                                        : KERNEL_MATMUL_32;
    Grid grid = {divide_up(arguments.unit_count * arguments.team_warps, GENERATED_WARPS),
                 divide_up(row_count, 32), 1};
    queue_add(gpu->queue, kernel, grid, GENERATED_WARPS * LANES)->arguments.matmul = arguments;
}

static void multiply_prompt(Gpu *gpu, MatmulArguments arguments, int row_count) {
    cut_into_units(&arguments, PANEL_STRIPS * TILE_ROWS);
    arguments.row_count = row_count;
    // A short prompt is spread over more cores by smaller threadgroups, which changes no sum.
    int blocks = divide_up(row_count, PROMPT_BLOCK_ROWS);
    int fewest = arguments.mode == PRODUCT_GATE ? 2 : 1;
    int panels = PROMPT_MAX_PANELS;
    while (panels > fewest &&
           blocks * divide_up(arguments.unit_count, panels / 2) <= gpu->driver->core_count) {
        panels /= 2;
    }
    Grid grid = {blocks, divide_up(arguments.unit_count, panels), 1};
    Launch *launch = queue_add(gpu->queue, KERNEL_MATMUL_PROMPT, grid, panels * PANEL_STRIPS * LANES);
    launch->shared_bytes = PROMPT_STAGES * PROMPT_STAGE_BYTES;
    launch->arguments.matmul = arguments;
}

// Logits are computed as generated rows are, whichever rows ask for them.
void gpu_matmul(Backend *backend, const MatmulOp *op) {
    Gpu *gpu = (Gpu *)backend;
    bool for_outputs = op->parts[0].output->kind == ROWS_OUTPUTS;
    int row_count = for_outputs ? gpu->step->output_count : gpu->step->row_count;
    int generated_count = for_outputs ? row_count : gpu->generated.row_count;
    if (row_count == 0) {
        return;
    }
    MatmulArguments arguments = {.input = gpu_rows(gpu, op->input), .mode = (int)op->mode};
    bool is_unquantized = true;
    for (int index = 0; index < op->part_count; index++) {
        const Projection *part = &op->parts[index];
        DeviceRows output = part->output != NULL ? gpu_rows(gpu, part->output) : (DeviceRows){0};
        arguments.parts[index] =
            (MatmulPart){gpu_object(part->matrix)->tiles, output, gpu_address(part->bias)};
        is_unquantized = is_unquantized && gpu_object(part->matrix)->is_float_matrix;
    }
    arguments.input.remainders = is_unquantized ? arguments.input.remainders : 0;
    if (op->input->kind != ROWS_OPERAND) {
        DeviceRows operand = gpu_scratch_operand(gpu, op->input->width, generated_count);
        operand.remainders = is_unquantized ? operand.remainders : 0;
        DeviceNorm norm = device_norm(op->norm, op->input->width);
        DeviceAddress sources = for_outputs ? gpu->device_step.outputs : 0;
        normalize(gpu, (NormalizeArguments){arguments.input, operand, norm, sources}, row_count);
        arguments.input = operand;
    }
    if (backend->options.exact) {
        multiply_exactly(gpu, arguments, row_count);
        return;
    }
    if (generated_count > 0) {
        multiply_generated(gpu, arguments, generated_count);
    }
    if (row_count > generated_count) {
        multiply_prompt(gpu, arguments, row_count - generated_count);
    }
}

// ---- Attention ----

static AttentionArguments attention_arguments(const Gpu *gpu, const AttentionOp *op) {
    return (AttentionArguments){
        .step = gpu->device_step,
        .query = gpu_rows(gpu, op->query),
        .key = gpu_rows(gpu, op->key),
        .value = gpu_rows(gpu, op->value),
        .output = gpu_rows(gpu, op->output),
        .query_norm = device_norm(op->query_norm, op->shape.head_size),
        .key_norm = device_norm(op->key_norm, op->shape.head_size),
        .frequencies = gpu_address(op->rope.frequencies),
        .axes = gpu_address(op->rope.axes),
        .pages = gpu_address(op->pages),
        .queries = gpu->scratch[SCRATCH_QUERIES].address,
        .partials = gpu->scratch[SCRATCH_PARTIALS].address,
        .heads = op->shape.heads,
        .kv_heads = op->shape.kv_heads,
        .head_size = op->shape.head_size,
        .head_stride = gpu_head_stride(op->shape),
        .pairs = op->rope.frequencies != NULL ? op->rope.frequencies->length : 0,
        .magnitude = op->rope.magnitude,
        .scale = op->scale,
        .window = op->window,
        .gated = op->gated,
        .exact = gpu->backend.options.exact,
    };
}

static void attend(Gpu *gpu, AttentionArguments arguments, RunGroup runs, int splits, int warps) {
    int stride = arguments.head_stride;
    KernelId kernel = stride == 64    ? KERNEL_ATTENTION_64
                      : stride == 128 ? KERNEL_ATTENTION_128
                                      : KERNEL_ATTENTION_256;
    int queries = runs.longest * (arguments.heads / arguments.kv_heads);
    Grid grid = {arguments.kv_heads * splits, divide_up(queries, warps * ATTENTION_WARP_QUERIES),
                 runs.run_count};
    arguments.first_run = runs.first_run;
    arguments.splits = splits;
    Launch *launch = queue_add(gpu->queue, kernel, grid, warps * LANES);
    launch->shared_bytes = ATTENTION_STAGES * (int)(sheet_start(1, stride, 1, 0) * sizeof(uint16_t));
    launch->arguments.attention = arguments;
}

void gpu_attention(Backend *backend, const AttentionOp *op) {
    Gpu *gpu = (Gpu *)backend;
    AttentionArguments arguments = attention_arguments(gpu, op);
    Grid grid = {gpu->step->row_count, op->shape.heads + op->shape.kv_heads, 1};
    queue_add(gpu->queue, KERNEL_ATTENTION_PREPARE, grid, LANES)->arguments.attention = arguments;
    if (backend->options.exact) {
        grid.y = op->shape.heads;
        queue_add(gpu->queue, KERNEL_ATTENTION_PLAIN, grid, LANES)->arguments.attention = arguments;
        return;
    }
    if (gpu->generated.run_count > 0) {
        attend(gpu, arguments, gpu->generated, ATTENTION_SPLITS, 4);
        grid = (Grid){gpu->generated.row_count, op->shape.heads, op->shape.head_size / LANES};
        queue_add(gpu->queue, KERNEL_ATTENTION_MERGE, grid, MERGE_WARPS * LANES)->arguments.attention =
            arguments;
    }
    if (gpu->prompt.run_count > 0) {
        attend(gpu, arguments, gpu->prompt, 1, 8);
    }
}

// ---- The delta net ----

void gpu_delta(Backend *backend, const DeltaOp *op) {
    Gpu *gpu = (Gpu *)backend;
    Grid grid = {op->shape.value_heads, gpu->step->run_count, 1};
    queue_add(gpu->queue, KERNEL_DELTA, grid, 4 * op->shape.head_size)->arguments.delta = (DeltaArguments){
        .step = gpu->device_step,
        .mixed = gpu_rows(gpu, op->mixed),
        .gate = gpu_rows(gpu, op->gate),
        .decay = gpu_rows(gpu, op->decay),
        .strength = gpu_rows(gpu, op->strength),
        .output = gpu_rows(gpu, op->output),
        .output_norm = device_norm(op->output_norm, op->shape.head_size),
        .taps = gpu_address(op->taps),
        .decay_rate = gpu_address(op->decay_rate),
        .decay_bias = gpu_address(op->decay_bias),
        .states = gpu_address(op->states),
        .key_heads = op->shape.key_heads,
        .value_heads = op->shape.value_heads,
        .head_size = op->shape.head_size,
        .tiled_heads = op->tiled_heads,
    };
}

// ---- Sampling ----

void gpu_sample(Backend *backend, const Rows *logits) {
    Gpu *gpu = (Gpu *)backend;
    const Step *step = gpu->step;
    if (step->samplings == NULL || step->output_count == 0) {
        return;
    }
    SampleArguments arguments = {
        .step = gpu->device_step,
        .logits = gpu_rows(gpu, logits),
        .masks = gpu->scratch[SCRATCH_MASKS].address,
        .scores = gpu->scratch[SCRATCH_SCORES].address,
        .maxima = gpu->scratch[SCRATCH_MAXIMA].address,
        .tokens = gpu->scratch[SCRATCH_TOKENS].address,
        .vocabulary = logits->width,
        .chunk_count = divide_up(logits->width, SAMPLE_CHUNK),
    };
    // Nothing queued reads or writes the masks, so they go up ahead of the queue and leave it whole.
    for (int output = 0; output < step->output_count; output++) {
        if (step->samplings[output].allowed != NULL) {
            size_t start = (size_t)output * (size_t)arguments.chunk_count * SAMPLE_CHUNK / 8;
            size_t size = (size_t)divide_up(logits->width, 32) * sizeof(uint32_t);
            queue_upload_ahead(gpu->queue, arguments.masks + start, step->samplings[output].allowed, size);
        }
    }
    Grid grid = {arguments.chunk_count, step->output_count, 1};
    queue_add(gpu->queue, KERNEL_SAMPLE_SCORE, grid, SCORE_THREADS)->arguments.sample = arguments;
    queue_add(gpu->queue, KERNEL_SAMPLE_DRAW, (Grid){step->output_count, 1, 1}, SAMPLE_CHUNK)
        ->arguments.sample = arguments;
    gpu->has_drawn = true;
}
