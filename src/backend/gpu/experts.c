// The experts op. Routing stays on the device: the host launches enough tasks for any choice of experts, and
// those that are left over end at once.
#include "backend/gpu/internal.h"
#include "base/numbers.h"

_Static_assert((int)ROUTE_THREADS == (int)MOST_EXPERTS && (int)ROUTE_MAX_USED == (int)MOST_USED_EXPERTS,
               "the kernels' limits are the op's");

// A routing's block, in parts.
typedef struct Workspace {
    DeviceRows normed;    // [row]
    DeviceRows activated; // [pair]
    DeviceRows results;   // [pair]
    DeviceAddress choices;
    DeviceAddress order;
    DeviceAddress tasks;
    DeviceAddress end;
} Workspace;

static DeviceAddress take(Workspace *workspace, size_t size) {
    DeviceAddress start = workspace->end;
    workspace->end += round_up_size(size, 256);
    return start;
}

// Rows of either kind are packed as generated ones, which can be gathered. f32s take the room of those and
// their remainders.
static DeviceRows take_rows(Workspace *workspace, int row_count, int width, bool is_packed) {
    DeviceRows rows = {.stride = gpu_stride(width), .is_packed = is_packed, .generated_count = row_count};
    size_t size = (size_t)round_up(row_count, GENERATED_BLOCK_ROWS) * (size_t)rows.stride * sizeof(float);
    rows.data = take(workspace, size);
    rows.remainders = is_packed ? rows.data + size / 2 : 0;
    return rows;
}

static Workspace lay_out(const BackendOptions *options, ExpertShape shape, DeviceAddress start) {
    int pair_count = options->limits.rows * shape.used;
    Workspace workspace = {.end = start};
    workspace.normed = take_rows(&workspace, options->limits.rows, shape.hidden_size, !options->exact);
    workspace.activated = take_rows(&workspace, pair_count, shape.width, !options->exact);
    workspace.results = take_rows(&workspace, pair_count, shape.hidden_size, false);
    workspace.choices = take(&workspace, (size_t)pair_count * sizeof(DeviceChoice));
    workspace.order = take(&workspace, (size_t)pair_count * sizeof(int32_t));
    workspace.tasks = take(&workspace, (size_t)pair_count * sizeof(DeviceTask));
    return workspace;
}

Routing *gpu_create_routing(Backend *backend, ExpertShape shape, Error *error) {
    GpuObject *object = gpu_create_object((Gpu *)backend, lay_out(&backend->options, shape, 0).end, error);
    if (object == NULL) {
        return NULL;
    }
    object->head.routing.shape = shape;
    return &object->head.routing;
}

static void route(Gpu *gpu, RouteArguments arguments) {
    queue_add(gpu->queue, KERNEL_EXPERTS_ROUTE, (Grid){arguments.row_count, 1, 1}, ROUTE_THREADS)
        ->arguments.route = arguments;
    if (arguments.row_count > 1 && !gpu->backend.options.exact) {
        queue_add(gpu->queue, KERNEL_EXPERTS_GROUP, (Grid){1, 1, 1}, ROUTE_THREADS)->arguments.route =
            arguments;
    }
}

// The team fixes the order of the sums, so only the weights' shape and the rows' kind may choose it.
static void multiply(Gpu *gpu, const RouteArguments *routed, ExpertArguments arguments) {
    arguments.choices = routed->choices;
    arguments.order = routed->order;
    arguments.tasks = routed->tasks;
    if (gpu->backend.options.exact) {
        Grid grid = {routed->row_count * routed->used, arguments.expert_rows, 1};
        queue_add(gpu->queue, KERNEL_EXPERTS_PLAIN, grid, LANES)->arguments.expert = arguments;
        return;
    }
    bool is_generated = routed->task_rows == GENERATED_BLOCK_ROWS;
    int tiles = is_generated ? arguments.matrices[0].tile_columns : 1;
    arguments.team_warps = tiles >= 4 ? 4 : min_int(tiles, 2);
    int group_rows = EXPERT_WARPS / (arguments.team_warps * arguments.matrix_count) * TILE_ROWS;
    Grid grid = {divide_up(arguments.expert_rows, group_rows), routed->task_count, 1};
    Launch *launch = queue_add(gpu->queue, is_generated ? KERNEL_EXPERTS_8 : KERNEL_EXPERTS_32, grid,
                               EXPERT_WARPS * LANES);
    launch->shared_bytes = EXPERT_WARPS * routed->task_rows * GENERATED_SUMS_STRIDE * (int)sizeof(float);
    launch->arguments.expert = arguments;
}

// Only unquantized weights multiply remainders.
static Workspace find_workspace(const Gpu *gpu, const ExpertsOp *op) {
    Workspace workspace = lay_out(&gpu->backend.options, op->routing->shape, gpu_address(op->routing));
    if (!gpu_object(op->gate)->is_float_matrix || !gpu_object(op->up)->is_float_matrix) {
        workspace.normed.remainders = 0;
    }
    if (!gpu_object(op->down)->is_float_matrix) {
        workspace.activated.remainders = 0;
    }
    return workspace;
}

static void run_rows(Gpu *gpu, const ExpertsOp *op, int first_row, int row_count, int task_rows) {
    ExpertShape shape = op->routing->shape;
    Workspace workspace = find_workspace(gpu, op);
    int pair_count = row_count * shape.used;
    RouteArguments routed = {
        .input = gpu_rows(gpu, op->input),
        .scores = gpu_rows(gpu, op->scores),
        .normed = workspace.normed,
        .norm = device_norm(op->norm, shape.hidden_size),
        .scales = gpu_address(op->scales),
        .choices = workspace.choices,
        .order = workspace.order,
        .tasks = workspace.tasks,
        .first_row = first_row,
        .row_count = row_count,
        .expert_count = shape.count,
        .used = shape.used,
        .task_rows = task_rows,
        .task_count = min_int(pair_count, shape.count + pair_count / task_rows),
    };
    route(gpu, routed);
    multiply(gpu, &routed,
             (ExpertArguments){.input = workspace.normed,
                               .output = workspace.activated,
                               .matrices = {gpu_object(op->gate)->tiles, gpu_object(op->up)->tiles},
                               .gate = device_gate(op->activation),
                               .matrix_count = 2,
                               .expert_rows = shape.width,
                               .input_pairs = shape.used});
    multiply(gpu, &routed,
             (ExpertArguments){.input = workspace.activated,
                               .output = workspace.results,
                               .matrices = {gpu_object(op->down)->tiles},
                               .matrix_count = 1,
                               .expert_rows = shape.hidden_size,
                               .input_pairs = 1});
    Grid grid = {row_count, workspace.results.stride / WEIGH_THREADS, 1};
    queue_add(gpu->queue, KERNEL_EXPERTS_COMBINE, grid, WEIGH_THREADS)->arguments.combine =
        (CombineArguments){
            .results = workspace.results,
            .shared = gpu_rows(gpu, op->shared),
            .shared_score = gpu_rows(gpu, op->shared_score),
            .output = gpu_rows(gpu, op->output),
            .choices = workspace.choices,
            .first_row = first_row,
            .used = shape.used,
            .width = shape.hidden_size,
        };
}

// Generated rows come last, so that their sum can be weighed for the next matmul on the way.
void gpu_experts(Backend *backend, const ExpertsOp *op) {
    Gpu *gpu = (Gpu *)backend;
    if (gpu->prompt.row_count > 0) {
        run_rows(gpu, op, gpu->generated.row_count, gpu->prompt.row_count, 4 * GENERATED_BLOCK_ROWS);
    }
    if (gpu->generated.row_count > 0) {
        run_rows(gpu, op, 0, gpu->generated.row_count, GENERATED_BLOCK_ROWS);
    }
}
