// The matmul op, with its fused norm, bias, residual and gate, against sums in double.
#include "base/numbers.h"
#include "support/batch.h"
#include "support/estimate.h"

static const float EPSILON = 1e-5F;

typedef enum Inputs {
    INPUTS_BELL,     // rows of many sizes, some so small that the norm's epsilon counts, and some zero
    INPUTS_OUTLIERS, // a few channels beyond the range of f16
    INPUTS_WHOLE,    // numbers that int8 blocks and bf16 both hold exactly, which leaves no room to hide in
} Inputs;

typedef struct PartShape {
    WeightType type;
    int rows; // 0: no such part
    bool biased;
    bool shuffled;
} PartShape;

typedef struct Shape {
    int columns;
    Inputs inputs;
    bool normed;
    MatmulMode mode;
    bool is_head; // the outputs are ROWS_OUTPUTS
    PartShape parts[MATMUL_MAX_PARTS];
} Shape;

typedef struct Part {
    TwinMatrix weights;
    const float *bias;
    Feed residual; // what the output holds before the op
} Part;

typedef struct Layer {
    Shape shape;
    Feed input;
    const float *norm;
    Part parts[MATMUL_MAX_PARTS];
    MatmulOp op;
} Layer;

// ---- Setting up ----

static float *make_inputs(Rig *rig, Inputs inputs, int columns) {
    float *values = rig_bell(rig, RIG_TOKENS * columns, 0, 1);
    for (int token = 0; token < RIG_TOKENS; token++) {
        float *row = values + (size_t)token * columns;
        float size = token % 29 == 0 ? 0 : ldexpf(1, 2 - token % 12);
        for (int column = 0; column < columns; column++) {
            if (inputs == INPUTS_OUTLIERS) {
                row[column] *= column % 199 == 7 ? 1e5F : 100;
            } else if (inputs == INPUTS_WHOLE) {
                int whole = column % 32 == token % 32 ? 127 : random_below(&rig->random, 255) - 127;
                row[column] = copysignf((float)whole / 64, row[column]);
            } else {
                row[column] *= size;
            }
        }
    }
    return values;
}

static void add_part(Rig *rig, Layer *layer, const PartShape *shape) {
    int index = layer->op.part_count++;
    Part *part = &layer->parts[index];
    const int32_t *order = shape->shuffled ? rig_shuffle(rig, shape->rows) : NULL;
    part->weights = rig_seeded_matrix(rig, shape->type, shape->rows, layer->shape.columns, order);
    part->bias = shape->biased ? rig_bell(rig, shape->rows, 0, 1) : NULL;

    Projection *projection = &layer->op.parts[index];
    projection->matrix = part->weights.matrix;
    projection->bias = rig_vector(rig, part->bias, shape->rows);
    if (layer->shape.mode == MATMUL_GATE) {
        projection->output = index == 0 ? rig_rows(rig, ROWS_OPERAND, shape->rows) : NULL;
    } else if (layer->shape.is_head) {
        projection->output = rig_rows(rig, ROWS_OUTPUTS, shape->rows);
    } else {
        part->residual = rig_feed(rig, rig_bell(rig, RIG_TOKENS * shape->rows, 0, 1), shape->rows);
        projection->output = part->residual.rows;
    }
}

static Layer make_layer(Rig *rig, Shape shape) {
    Layer layer = {.shape = shape};
    layer.input = rig_feed(rig, make_inputs(rig, shape.inputs, shape.columns), shape.columns);
    layer.norm = shape.normed ? rig_bell(rig, shape.columns, 1, 0.3F) : NULL;
    layer.op = (MatmulOp){.input = layer.input.rows,
                          .norm = {rig_vector(rig, layer.norm, shape.columns), EPSILON},
                          .mode = shape.mode};
    for (int index = 0; index < MATMUL_MAX_PARTS && shape.parts[index].rows > 0; index++) {
        add_part(rig, &layer, &shape.parts[index]);
    }
    return layer;
}

static void queue_layer(Rig *rig, const Layer *layer) {
    rig_load(rig, &layer->input);
    for (int index = 0; index < layer->op.part_count; index++) {
        if (layer->parts[index].residual.rows != NULL) {
            rig_load(rig, &layer->parts[index].residual);
        }
    }
    rig->ops->matmul(rig->backend, &layer->op);
}

static void run_layer(Rig *rig, const Layer *layer, const Step *step) {
    rig->ops->begin(rig->backend, step);
    queue_layer(rig, layer);
    rig_finish(rig, NULL);
}

// ---- The reference ----

static void expect_input(const Rig *rig, const Layer *layer, int part, const float *values, Estimate *input) {
    int columns = layer->shape.columns;
    estimate_norm(values, layer->norm, EPSILON, columns, input);
    if (layer->shape.inputs != INPUTS_WHOLE) {
        estimate_rounded_input(rig->arithmetic, layer->shape.parts[part].type, input, columns);
    }
    estimate_terms(rig->arithmetic, input, columns);
}

static Estimate expect_product(const Rig *rig, const Part *part, int output, const Estimate *input) {
    return estimate_product(rig->arithmetic, &part->weights, output, input,
                            part->bias ? part->bias[output] : 0);
}

// Each part rounds the input in its own way.
static void expect_row(const Rig *rig, const Layer *layer, int part_index, int32_t token,
                       Estimate *const inputs[], Estimate *expected) {
    const Part *part = &layer->parts[part_index];
    int width = layer->shape.parts[part_index].rows;
    for (int output = 0; output < width; output++) {
        Estimate sum = expect_product(rig, part, output, inputs[part_index]);
        if (layer->shape.mode == MATMUL_GATE) {
            sum = estimate_gated(layer->op.activation, sum, expect_product(rig, part + 1, output, inputs[1]));
        } else if (layer->shape.mode == MATMUL_ADD) {
            double residual = feed_entry(&part->residual, token)[output];
            sum.value += residual;
            sum.variance += square(residual) * 4 * F32_NOISE;
        }
        expected[output] = sum;
    }
    if (layer->shape.mode == MATMUL_GATE) {
        estimate_operand(rig->arithmetic, expected, width);
    }
}

// The layer's input is `operand`, a row for each of the step's, or its own feed if that is NULL.
static void check_part(Rig *rig, const Layer *layer, int index, const Step *step, const float *operand) {
    const Shape *shape = &layer->shape;
    int width = shape->parts[index].rows;
    rig_describe(rig, "part %d (%s, %d x %d), mode %d, inputs %d, %d rows in %d runs", index,
                 weight_format(shape->parts[index].type)->name, width, shape->columns, shape->mode,
                 shape->inputs, step->row_count, step->run_count);
    int count = shape->is_head ? step->output_count : step->row_count;
    const float *actual = rig_read(rig, layer->op.parts[index].output, count);
    Estimate *inputs[MATMUL_MAX_PARTS];
    for (int part = 0; part < MATMUL_MAX_PARTS; part++) {
        inputs[part] = rig_allocate(rig, shape->columns, sizeof(Estimate));
    }
    Estimate *expected = rig_allocate(rig, width, sizeof *expected);
    for (int at = 0; at < count; at++) {
        int row = shape->is_head ? step->outputs[at] : at;
        int32_t token = step->tokens[row];
        const float *values =
            operand ? operand + (size_t)row * shape->columns : feed_entry(&layer->input, token);
        for (int part = 0; part < layer->op.part_count; part++) {
            expect_input(rig, layer, part, values, inputs[part]);
        }
        expect_row(rig, layer, index, token, inputs, expected);
        assert_row_near(rig, row, actual + (size_t)at * width, expected, width);
    }
}

static void check_step(Rig *rig, const Layer *layer, const Step *step) {
    run_layer(rig, layer, step);
    int output_count = layer->shape.mode == MATMUL_GATE ? 1 : layer->op.part_count;
    for (int index = 0; index < output_count; index++) {
        check_part(rig, layer, index, step, NULL);
    }
}

static void check_shape(Rig *rig, Shape shape, int generated, int prompt) {
    Layer layer = make_layer(rig, shape);
    check_step(rig, &layer, &batch_of_rows(rig, generated, prompt)->step);
}

// One plain part, of at least `columns` columns.
static Shape single(WeightType type, int rows, int columns, Inputs inputs) {
    return (Shape){.columns = round_up(columns, weight_format(type)->block_size),
                   .inputs = inputs,
                   .parts = {{.type = type, .rows = rows}}};
}

static Shape gated(WeightType gate, WeightType up, int rows, int columns) {
    return (Shape){.columns = columns,
                   .normed = true,
                   .mode = MATMUL_GATE,
                   .parts = {{.type = gate, .rows = rows}, {.type = up, .rows = rows}}};
}

// ---- Tests ----

static void every_type_multiplies(Rig *rig) {
    for (WeightType type = 0; type < WEIGHT_TYPE_COUNT; type++) {
        check_shape(rig, single(type, 21, 288, INPUTS_WHOLE), 3, 5);
        check_shape(rig, single(type, 3, 32, INPUTS_BELL), 1, 0);
    }
}

// A GPU has kernels for 8, 16 and 32 generated rows, and not all of them take every type.
static void rare_types_multiply_any_count_of_rows(Rig *rig) {
    Shape shape = {.columns = 512,
                   .parts = {{.type = WEIGHT_Q4_K, .rows = 5}, {.type = WEIGHT_IQ3_S, .rows = 7}}};
    check_shape(rig, shape, 12, 0);
    check_shape(rig, shape, 17, 0);
}

static void every_type_spans_many_tiles(Rig *rig) {
    for (WeightType type = 0; type < WEIGHT_TYPE_COUNT; type = next_typical_type(type)) {
        check_shape(rig, single(type, 275, 1120, INPUTS_WHOLE), 1, 0);
        check_shape(rig, single(type, 147, 608, INPUTS_WHOLE), 19, 131);
        check_shape(rig, single(type, 40, 5120, INPUTS_BELL), 6, 9);
    }
}

static void any_count_of_rows_multiplies(Rig *rig) {
    Layer layer = make_layer(rig, single(WEIGHT_Q4_K, 50, 512, INPUTS_WHOLE));
    for (int generated = 1; generated <= RIG_GENERATED_ROWS; generated++) {
        check_step(rig, &layer, &batch_of_rows(rig, generated, 0)->step);
    }
    const int prompts[] = {1, 2, 15, 16, 17, 63, 64, 65, 127, 128, 129, 257, RIG_ROWS};
    for (size_t index = 0; index < COUNT_OF(prompts); index++) {
        check_step(rig, &layer, &batch_of_rows(rig, 0, prompts[index])->step);
    }
}

static void parts_differ_in_type_and_size(Rig *rig) {
    Shape shape = {.columns = 256,
                   .normed = true,
                   .parts = {{WEIGHT_Q4_K, 48, .biased = true},
                             {WEIGHT_Q6_K, 17, .shuffled = true},
                             {WEIGHT_F32, 6, .biased = true, .shuffled = true},
                             {WEIGHT_Q8_0, 1, .biased = false}}};
    check_shape(rig, shape, 2, 3);
    shape.mode = MATMUL_ADD;
    shape.normed = false;
    check_shape(rig, shape, 9, 2);
}

static void outliers_spoil_only_their_own_block(Rig *rig) {
    const WeightType types[] = {WEIGHT_F16, WEIGHT_BF16, WEIGHT_Q8_0, WEIGHT_Q4_K, WEIGHT_Q6_K};
    for (size_t index = 0; index < COUNT_OF(types); index++) {
        Shape shape = single(types[index], 16, 512, INPUTS_OUTLIERS);
        check_shape(rig, shape, 2, 2);
        shape.normed = true;
        check_shape(rig, shape, 2, 2);
    }
}

// A feed-forward block. The second matmul is held to the operand that the first one really left.
static void check_block(Rig *rig, Shape first, WeightType down_type, int generated, int prompt) {
    Layer gate = make_layer(rig, first);
    Shape second = single(down_type, 37, first.parts[0].rows, INPUTS_BELL);
    second.mode = MATMUL_ADD;
    Layer down = make_layer(rig, second);
    down.op.input = gate.op.parts[0].output;
    const Step *step = &batch_of_rows(rig, generated, prompt)->step;

    rig->ops->begin(rig->backend, step);
    queue_layer(rig, &gate);
    queue_layer(rig, &down);
    rig_finish(rig, NULL);

    check_part(rig, &gate, 0, step, NULL);
    check_part(rig, &down, 0, step, rig_read(rig, down.op.input, step->row_count));
}

static void a_gate_feeds_the_next_matmul(Rig *rig) {
    check_block(rig, gated(WEIGHT_Q4_K, WEIGHT_Q5_K, 96, 256), WEIGHT_Q4_0, 3, 4);
    check_block(rig, gated(WEIGHT_Q8_0, WEIGHT_Q8_0, 256, 32), WEIGHT_Q6_K, 1, 0);
    Shape biased = gated(WEIGHT_BF16, WEIGHT_Q5_1, 32, 96);
    biased.parts[0].biased = true;
    biased.parts[1].biased = true;
    check_block(rig, biased, WEIGHT_F16, 2, 2);
}

static void a_gate_may_pass_the_range_of_f16(Rig *rig) {
    Shape shape = gated(WEIGHT_Q8_0, WEIGHT_Q4_0, 64, 64);
    shape.inputs = INPUTS_OUTLIERS;
    shape.normed = false;
    check_block(rig, shape, WEIGHT_Q8_0, 2, 3);
}

static void every_type_gates_and_reads_an_operand(Rig *rig) {
    for (WeightType type = 0; type < WEIGHT_TYPE_COUNT; type = next_typical_type(type)) {
        WeightType other = (type + 5) % WEIGHT_TYPE_COUNT;
        check_block(rig, gated(type, other, 512, 256), type, 5, 12);
        check_block(rig, gated(type, type, 256, 512), other, 1, 0);
    }
    check_block(rig, gated(WEIGHT_Q4_K, WEIGHT_Q4_K, 768, 256), WEIGHT_Q6_K, 33, 270);
}

// A block adds to the rows that it read, and `next` norms them. Returns what `next` makes of them.
static float *run_residual(Rig *rig, int width, WeightType type, bool interrupts) {
    rig_reopen(rig, 1);
    Layer gate = make_layer(rig, gated(type, type, 32, width));
    Layer down = make_layer(rig, single(type, width, 32, INPUTS_BELL));
    down.op.input = gate.op.parts[0].output;
    down.op.mode = MATMUL_ADD;
    down.op.parts[0].output = gate.input.rows;
    Shape normed = single(type, 21, width, INPUTS_BELL);
    normed.normed = true;
    Layer next = make_layer(rig, normed);
    next.op.input = gate.input.rows;
    Layer other = make_layer(rig, single(WEIGHT_BF16, 1, 512, INPUTS_BELL));
    other.input = rig_feed(rig, rig_bell(rig, RIG_TOKENS * 512, NAN, 1), 512);
    other.op.input = other.input.rows;
    const Step *step = &batch_of_rows(rig, 9, 2)->step;

    rig->ops->begin(rig->backend, step);
    queue_layer(rig, &gate);
    if (interrupts) {
        queue_layer(rig, &other);
    }
    rig->ops->matmul(rig->backend, &down.op);
    rig->ops->matmul(rig->backend, &next.op);
    rig_finish(rig, NULL);

    check_part(rig, &next, 0, step, rig_read(rig, next.op.input, step->row_count));
    return rig_read(rig, next.op.parts[0].output, step->row_count);
}

// A GPU starts the norm in the matmul before it, in scratch memory that wider rows may have filled with NaN.
static void a_norm_follows_a_residual(Rig *rig) {
    const WeightType types[] = {WEIGHT_Q8_0, WEIGHT_BF16};
    for (int index = 0; index < 4; index++) {
        int width = index < 2 ? 96 : 256;
        const float *alone = run_residual(rig, width, types[index % 2], false);
        assert_memory_equal(run_residual(rig, width, types[index % 2], true), alone, sizeof(float[11][21]));
    }
}

static void check_head(Rig *rig, Shape shape, Batch *batch, const int32_t *outputs, int output_count) {
    shape.is_head = true;
    Layer layer = make_layer(rig, shape);
    batch->step.outputs = outputs;
    batch->step.output_count = output_count;
    check_step(rig, &layer, &batch->step);
}

static void the_head_reads_only_the_rows_that_ask(Rig *rig) {
    Shape shape = single(WEIGHT_Q6_K, 77, 256, INPUTS_BELL);
    check_head(rig, shape, batch_of_rows(rig, 0, 20), (const int32_t[]){19}, 1);
    shape.normed = true;
    check_head(rig, shape, batch_of_rows(rig, 4, 9), (const int32_t[]){0, 2, 3, 7, 12}, 5);
    check_head(rig, shape, batch_of_rows(rig, 0, 3), NULL, 0);
}

static void the_head_covers_a_real_vocabulary(Rig *rig) {
    Shape shape = single(WEIGHT_Q8_0, 248320, 32, INPUTS_BELL);
    shape.normed = true;
    check_head(rig, shape, batch_of_rows(rig, 2, 300), (const int32_t[]){1, 301}, 2);

    int32_t outputs[RIG_OUTPUTS];
    for (int index = 0; index < RIG_OUTPUTS; index++) {
        outputs[index] = 3 * index + 1;
    }
    Batch *batch = batch_of_rows(rig, 40, 200);
    check_head(rig, single(WEIGHT_Q6_K, 1001, 256, INPUTS_WHOLE), batch, outputs, RIG_OUTPUTS);
}

static void enter_script(Rig *rig, const Layer *layer, Ledger *ledger, Script script) {
    int32_t every_row[RIG_OUTPUTS];
    for (int row = 0; row < RIG_OUTPUTS; row++) {
        every_row[row] = row;
    }
    Batch *batch = batch_create(rig, 3, RIG_ROWS);
    const Rows *output = layer->op.parts[0].output;
    while (batch_next(batch, &script)) {
        if (layer->shape.is_head) {
            batch->step.outputs = every_row;
            batch->step.output_count = batch->step.row_count;
        }
        run_layer(rig, layer, &batch->step);
        ledger_enter(rig, ledger, batch, rig_read(rig, output, batch->step.row_count), output->width);
    }
}

// The first step of `script` holds every row that the later ones repeat.
static void check_same_bits(Rig *rig, Shape shape, Script script) {
    static const Piece marks_swapped[] = {{0, DECODE, 2, 0, 5}, {0, PROMPT, 1, 0, 7}};
    rig_describe(rig, "%s, mode %d", weight_format(shape.parts[0].type)->name, shape.mode);
    Ledger ledger = ledger_create(rig, 3, RIG_ROWS);
    bool is_processor = rig->listed.device == TEST_PROCESSOR;
    for (int threads = 1; threads <= (is_processor ? 3 : 1); threads += 2) {
        rig_reopen(rig, threads);
        Layer layer = make_layer(rig, shape);
        enter_script(rig, &layer, &ledger, script);
        if (is_processor) {
            enter_script(rig, &layer, &ledger, SCRIPT(marks_swapped));
        }
    }
    assert_true(ledger.repeats > 0);
}

static void a_row_ignores_its_neighbours(Rig *rig) {
    static const Piece pieces[] = {
        {0, DECODE, 0, 0, 3},  {0, DECODE, 1, 0, 15}, {0, PROMPT, 2, 0, 19}, {1, DECODE, 1, 9, 1},
        {2, PROMPT, 2, 17, 1}, {3, CHECK, 1, 10, 5},  {3, PROMPT, 2, 2, 6},
    };
    Shape head = single(WEIGHT_Q6_K, 19, 512, INPUTS_BELL);
    head.normed = true;
    head.is_head = true;
    check_same_bits(rig, head, SCRIPT(pieces));
    check_same_bits(rig, gated(WEIGHT_Q4_K, WEIGHT_BF16, 32, 256), SCRIPT(pieces));
}

static void a_row_of_any_type_ignores_its_neighbours(Rig *rig) {
    static const Piece pieces[] = {
        {0, DECODE, 0, 0, 24}, {0, DECODE, 1, 0, 40},  {0, PROMPT, 2, 0, 140}, {1, DECODE, 1, 39, 1},
        {2, DECODE, 0, 5, 2},  {3, DECODE, 0, 1, 4},   {4, CHECK, 1, 3, 8},    {5, CHECK, 1, 7, 16},
        {6, DECODE, 1, 2, 33}, {7, PROMPT, 2, 139, 1}, {8, DECODE, 0, 9, 3},   {8, PROMPT, 2, 61, 37},
    };
    for (WeightType type = 0; type < WEIGHT_TYPE_COUNT; type = next_typical_type(type)) {
        Shape shape = single(type, 40, 1120, INPUTS_BELL);
        shape.normed = type % 2 == 0;
        shape.mode = type % 3 == 0 ? MATMUL_ADD : MATMUL_STORE;
        check_same_bits(rig, shape, SCRIPT(pieces));
    }
}

int main(int count, char **arguments) {
    (void)count;
    const RigTest tests[] = {
        SMALL_TEST(every_type_multiplies),
        SMALL_TEST(rare_types_multiply_any_count_of_rows),
        LARGE_TEST(every_type_spans_many_tiles),
        LARGE_TEST(any_count_of_rows_multiplies),
        SMALL_TEST(parts_differ_in_type_and_size),
        SMALL_TEST(outliers_spoil_only_their_own_block),
        SMALL_TEST(a_gate_feeds_the_next_matmul),
        SMALL_TEST(a_gate_may_pass_the_range_of_f16),
        LARGE_TEST(every_type_gates_and_reads_an_operand),
        SMALL_TEST(a_norm_follows_a_residual),
        SMALL_TEST(the_head_reads_only_the_rows_that_ask),
        LARGE_TEST(the_head_covers_a_real_vocabulary),
        SMALL_TEST(a_row_ignores_its_neighbours),
        LARGE_TEST(a_row_of_any_type_ignores_its_neighbours),
    };
    return rig_main(tests, COUNT_OF(tests), arguments);
}
