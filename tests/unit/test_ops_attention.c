// Paged attention, against a softmax in double over each sequence's whole history.
#include "base/numbers.h"
#include "support/batch.h"
#include "support/estimate.h"

enum {
    HEAD_LIMIT = 512
};

static const float EPSILON = 1e-3F; // large enough to show if it is left out

typedef struct Shape {
    AttentionShape heads;
    int pairs; // that rope turns
    bool three_axes;
    bool normed;
    bool values_normed;
    bool gated;
    bool in_two_ops; // one that writes and one that attends
    int ring_pages;
    int window;
    float magnitude; // 0: 1
    float sharpness; // the deviation of the scores; 0: 2
} Shape;

static const Shape LLAMA = {.heads = {3, 1, 64}, .pairs = 32};
static const Shape QWEN3 = {.heads = {4, 2, 128}, .pairs = 64, .normed = true};
static const Shape HYBRID = {
    .heads = {6, 1, 256}, .pairs = 32, .three_axes = true, .normed = true, .gated = true};
static const Shape TINY = {
    .heads = {4, 2, 32}, .pairs = 4, .three_axes = true, .normed = true, .gated = true};

typedef struct Layer {
    Shape shape;
    Feed query;
    Feed key;
    Feed value;
    const float *query_norm;
    const float *key_norm;
    const float *value_norm;
    float frequencies[HEAD_LIMIT / 2];
    float axes[HEAD_LIMIT / 2];
    AttentionOp op;
    Batch *batch;
} Layer;

// ---- Setting up ----

static Feed bell_feed(Rig *rig, int width) {
    return rig_feed(rig, rig_bell(rig, RIG_TOKENS * width, 0, 1), width);
}

static Rope make_rope(Rig *rig, Layer *layer) {
    const Shape *shape = &layer->shape;
    for (int pair = 0; pair < shape->pairs; pair++) {
        layer->frequencies[pair] = powf(1000, (float)-pair / (float)shape->pairs);
        layer->axes[pair] = shape->three_axes ? (float)(pair % POSITION_AXES) : 0;
    }
    return (Rope){rig_vector(rig, layer->frequencies, shape->pairs),
                  rig_vector(rig, layer->axes, shape->pairs), shape->magnitude > 0 ? shape->magnitude : 1};
}

static Layer *make_layer(Rig *rig, Shape shape, int home_count, int context) {
    AttentionShape heads = shape.heads;
    int size = heads.head_size;
    Layer *layer = rig_allocate(rig, 1, sizeof *layer);
    layer->shape = shape;
    layer->query = bell_feed(rig, heads.heads * size * (shape.gated ? 2 : 1));
    layer->key = bell_feed(rig, heads.kv_heads * size);
    layer->value = bell_feed(rig, heads.kv_heads * size);
    layer->query_norm = shape.normed ? rig_bell(rig, size, 1, 0.3F) : NULL;
    layer->key_norm = shape.normed ? rig_bell(rig, size, 1, 0.3F) : NULL;
    layer->value_norm = shape.values_normed ? rig_bell(rig, size, 1, 0.3F) : NULL;
    layer->batch = batch_create(rig, home_count, context);

    Error error;
    int page_count = home_count * (shape.ring_pages > 0 ? shape.ring_pages : layer->batch->pages_per_home);
    Store *pages = rig->ops->create_pages(rig->backend, heads, page_count, &error);
    assert_succeeds(pages, &error);
    assert_int_equal(pages->unit_count, page_count);
    assert_int_equal(pages->unit_size, rig->ops->page_size(rig->backend, heads));

    layer->op = (AttentionOp){
        .shape = heads,
        .query = layer->query.rows,
        .key = layer->key.rows,
        .value = layer->value.rows,
        .query_norm = {rig_vector(rig, layer->query_norm, size), EPSILON},
        .key_norm = {rig_vector(rig, layer->key_norm, size), EPSILON},
        .value_norm = {rig_vector(rig, layer->value_norm, size), EPSILON},
        .rope = shape.pairs > 0 ? make_rope(rig, layer) : (Rope){0},
        .scale = (shape.sharpness > 0 ? shape.sharpness : 2) / sqrtf((float)size),
        .window = shape.window,
        .gated = shape.gated,
        .ring_pages = shape.ring_pages,
        .pages = pages,
        .output = rig_rows(rig, ROWS_OPERAND, heads.heads * size),
    };
    return layer;
}

static const float *run_step(Rig *rig, const Layer *layer) {
    rig->ops->begin(rig->backend, &layer->batch->step);
    rig_load(rig, &layer->query);
    rig_load(rig, &layer->key);
    rig_load(rig, &layer->value);
    AttentionOp op = layer->op;
    if (layer->shape.in_two_ops) {
        AttentionOp writing = op;
        writing.query = writing.output = NULL;
        rig->ops->attention(rig->backend, &writing);
        op.key = op.value = NULL;
    }
    rig->ops->attention(rig->backend, &op);
    rig_finish(rig, NULL);
    return rig_read(rig, layer->op.output, layer->batch->step.row_count);
}

// Writes a sequence's first tokens to its pages. A window of one spares the work of attending over them.
static void fill_history(Rig *rig, Layer *layer, int sequence, int length) {
    layer->op.window = 1;
    for (int history = 0; history < length; history += RIG_ROWS) {
        Piece piece = {0, PROMPT, sequence, history, min_int(RIG_ROWS, length - history)};
        batch_next(layer->batch, &(Script){&piece, 1});
        run_step(rig, layer);
    }
    layer->op.window = layer->shape.window;
}

// ---- The reference ----

// Adds the noise of keeping a key or a value in a page.
static void expect_stored(const Rig *rig, Estimate *head, int size) {
    if (rig->arithmetic == ARITHMETIC_F32) {
        return;
    }
    if (rig->kv_format == KV_INT8) {
        estimate_int8(head, size, size);
        return;
    }
    for (int index = 0; index < size; index++) {
        // Below 2^-14, f16 has fewer bits.
        head[index].variance += (square(head[index].value) + 0x1p-28) * F16_NOISE;
    }
}

// Of the queries and the probabilities, which a GPU rounds to feed its matrix units.
static double operand_noise(const Rig *rig) {
    return rig->arithmetic == ARITHMETIC_BF16 ? BF16_NOISE : F32_NOISE;
}

// A query or a key: normed, turned, and then rounded with `noise`.
static void expect_head(const Layer *layer, const float *values, const float *norm, Position position,
                        double noise, Estimate *head) {
    int size = layer->shape.heads.head_size;
    int pairs = layer->shape.pairs;
    estimate_norm(values, norm, EPSILON, size, head);
    for (int pair = 0; pair < pairs; pair++) {
        double angle = (double)layer->frequencies[pair] * position.axes[(int)layer->axes[pair]];
        double first = head[pair].value * layer->op.rope.magnitude;
        double second = head[pair + pairs].value * layer->op.rope.magnitude;
        // The angle is a product in f32.
        double variance = (square(first) + square(second)) * (square(angle) * F32_NOISE + FUNCTION_NOISE) +
                          head[pair].variance + head[pair + pairs].variance;
        head[pair] = (Estimate){first * cos(angle) - second * sin(angle), variance};
        head[pair + pairs] = (Estimate){first * sin(angle) + second * cos(angle), variance};
    }
    for (int index = 0; index < size; index++) {
        head[index].variance += square(head[index].value) * (noise + size * F32_NOISE);
    }
}

// One key head of one sequence, up to the end of a piece.
typedef struct History {
    Estimate *keys;   // [place][head_size]
    Estimate *values; // likewise
    Estimate *scores; // scratch
} History;

static History recall(Rig *rig, const Layer *layer, const Piece *piece, int kv_head) {
    size_t size = layer->shape.heads.head_size;
    int length = piece->history + piece->row_count;
    History history = {rig_allocate(rig, length * size, sizeof(Estimate)),
                       rig_allocate(rig, length * size, sizeof(Estimate)),
                       rig_allocate(rig, length, sizeof(Estimate))};
    for (int place = 0; place < length; place++) {
        int32_t token = piece_token(piece, place);
        expect_head(layer, feed_entry(&layer->key, token) + kv_head * size, layer->key_norm,
                    piece_position(piece, place), 0, history.keys + place * size);
        estimate_norm(feed_entry(&layer->value, token) + kv_head * size, layer->value_norm, EPSILON,
                      (int)size, history.values + place * size);
        expect_stored(rig, history.keys + place * size, (int)size);
        expect_stored(rig, history.values + place * size, (int)size);
    }
    return history;
}

// Leaves in history->scores each key's probability, with the variance of its logarithm.
static void weigh_keys(const Layer *layer, const Estimate *query, const History *history, int first,
                       int end) {
    int size = layer->shape.heads.head_size;
    double largest = -INFINITY;
    for (int place = first; place < end; place++) {
        const Estimate *key = history->keys + (size_t)place * size;
        Estimate sum = {0, 0};
        for (int index = 0; index < size; index++) {
            sum.value += query[index].value * key[index].value;
            sum.variance += square(query[index].value) * key[index].variance +
                            square(key[index].value) * query[index].variance;
        }
        history->scores[place] =
            (Estimate){sum.value * layer->op.scale, sum.variance * square(layer->op.scale)};
        largest = fmax(largest, history->scores[place].value);
    }
    double total = 0;
    for (int place = first; place < end; place++) {
        history->scores[place].value = exp(history->scores[place].value - largest);
        total += history->scores[place].value;
    }
    for (int place = first; place < end; place++) {
        history->scores[place].value /= total;
    }
}

static void mix_values(const Rig *rig, const History *history, int first, int end, int size,
                       Estimate *mixed) {
    double noise = operand_noise(rig) + FUNCTION_NOISE + 2 * (end - first) * F32_NOISE;
    for (int index = 0; index < size; index++) {
        mixed[index] = (Estimate){0, 0};
    }
    for (int place = first; place < end; place++) {
        for (int index = 0; index < size; index++) {
            mixed[index].value += history->scores[place].value * history->values[place * size + index].value;
        }
    }
    for (int place = first; place < end; place++) {
        Estimate weight = history->scores[place];
        for (int index = 0; index < size; index++) {
            Estimate value = history->values[place * size + index];
            double pull = square(value.value - mixed[index].value) * weight.variance;
            mixed[index].variance +=
                square(weight.value) * (pull + value.variance + square(value.value) * noise);
        }
    }
}

static void expect_output(const Rig *rig, const Layer *layer, const Piece *piece, int place, int head,
                          const History *history, Estimate *output) {
    const Shape *shape = &layer->shape;
    int size = shape->heads.head_size;
    const float *raw = feed_entry(&layer->query, piece_token(piece, place));
    raw += (size_t)head * size * (shape->gated ? 2 : 1);
    Estimate query[HEAD_LIMIT];
    expect_head(layer, raw, layer->query_norm, piece_position(piece, place), operand_noise(rig), query);

    bool both_ways = piece->kind == PICTURE || piece->kind == BLOCK;
    int first = 0;
    int end = both_ways ? piece->history + piece->row_count : place + 1;
    if (shape->window > 0) {
        first = max_int(first, place - shape->window + 1);
        end = min_int(end, place + shape->window);
    }
    weigh_keys(layer, query, history, first, end);
    mix_values(rig, history, first, end, size, output);
    for (int index = 0; index < size && shape->gated; index++) {
        double gate = sigmoid(raw[size + index]);
        output[index].variance =
            square(gate) * output[index].variance + square(output[index].value) * FUNCTION_NOISE;
        output[index].value *= gate;
    }
}

static void check_piece(Rig *rig, const Layer *layer, const Piece *piece, const float *actual) {
    AttentionShape heads = layer->shape.heads;
    int group = heads.heads / heads.kv_heads;
    int size = heads.head_size;
    for (int kv_head = 0; kv_head < heads.kv_heads; kv_head++) {
        History history = recall(rig, layer, piece, kv_head);
        for (int head = kv_head * group; head < (kv_head + 1) * group; head++) {
            rig_describe(rig, "head %d of %d/%d x %d, window %d, step %d, sequence %d after %d tokens", head,
                         heads.heads, heads.kv_heads, size, layer->shape.window, piece->step, piece->sequence,
                         piece->history);
            for (int row = 0; row < piece->row_count; row++) {
                Estimate expected[HEAD_LIMIT];
                expect_output(rig, layer, piece, piece->history + row, head, &history, expected);
                estimate_operand(rig->arithmetic, expected, size);
                assert_each_near(rig, row, actual + ((size_t)row * heads.heads + head) * size, expected,
                                 size);
            }
        }
    }
}

static void check_script(Rig *rig, const Layer *layer, Script script) {
    while (batch_next(layer->batch, &script)) {
        const float *actual = run_step(rig, layer);
        for (int run = 0; run < layer->batch->step.run_count; run++) {
            const Piece *piece = &layer->batch->pieces[run];
            check_piece(rig, layer, piece, actual);
            actual += (size_t)piece->row_count * layer->op.output->width;
        }
    }
}

// ---- Tests ----

// Two sequences, which reach and cross the end of a page as prompts and as generated rows.
static const Piece SHORT_RUNS[] = {
    {0, DECODE, 0, 0, 1},  {0, PROMPT, 1, 0, 31}, {1, DECODE, 1, 31, 1}, {1, PROMPT, 0, 1, 2},
    {2, DECODE, 1, 32, 1}, {2, DECODE, 0, 3, 3},  {3, PROMPT, 1, 33, 4},
};

static const Piece LONG_RUNS[] = {
    {0, PROMPT, 0, 0, 200}, {0, PROMPT, 1, 0, 64},   {0, PROMPT, 2, 0, 1},
    {1, DECODE, 0, 200, 1}, {1, CHECK, 1, 64, 16},   {1, PROMPT, 2, 1, 126},
    {2, DECODE, 2, 127, 2}, {2, PROMPT, 0, 201, 70}, {3, DECODE, 1, 64, 64},
};

static void real_head_sizes_attend(Rig *rig) {
    const Shape shapes[] = {LLAMA, QWEN3, HYBRID};
    for (size_t index = 0; index < COUNT_OF(shapes); index++) {
        check_script(rig, make_layer(rig, shapes[index], 2, 64), SCRIPT(SHORT_RUNS));
    }
}

static void awkward_shapes_attend(Rig *rig) {
    const Shape shapes[] = {
        {.heads = {2, 2, 96}, .pairs = 20, .magnitude = 1.3F},
        {.heads = {7, 1, 32}, .pairs = 16, .gated = true},
        {.heads = {1, 1, 160}, .pairs = 80, .normed = true},
        {.heads = {2, 1, 512}, .pairs = 256, .normed = true, .values_normed = true},
        {.heads = {4, 2, 32}, .in_two_ops = true},
    };
    for (size_t index = 0; index < COUNT_OF(shapes); index++) {
        check_script(rig, make_layer(rig, shapes[index], 2, 64), SCRIPT(SHORT_RUNS));
    }
}

static void scores_may_pass_the_range_of_exp(Rig *rig) {
    Shape shape = {.heads = {2, 1, 64}, .pairs = 32, .sharpness = 50};
    check_script(rig, make_layer(rig, shape, 2, 64), SCRIPT(SHORT_RUNS));
}

static void long_prompts_attend(Rig *rig) {
    const Shape shapes[] = {LLAMA, QWEN3, HYBRID, {.heads = {32, 2, 32}, .pairs = 16, .window = 75}};
    for (size_t index = 0; index < COUNT_OF(shapes); index++) {
        check_script(rig, make_layer(rig, shapes[index], 3, 288), SCRIPT(LONG_RUNS));
    }
}

static void masks_and_windows_hide_keys(Rig *rig) {
    static const Piece pieces[] = {
        {0, PICTURE, 0, 0, 7}, {0, PROMPT, 1, 0, 29},  {1, BLOCK, 1, 29, 8},  {1, PICTURE, 0, 7, 30},
        {2, DECODE, 0, 37, 2}, {2, PROMPT, 1, 29, 40}, {3, DECODE, 1, 69, 1},
    };
    const int windows[] = {0, 1, 5, 33};
    for (size_t index = 0; index < COUNT_OF(windows); index++) {
        Shape shape = {.heads = {2, 1, 32}, .pairs = 16, .window = windows[index], .sharpness = 1};
        check_script(rig, make_layer(rig, shape, 2, 96), SCRIPT(pieces));
    }
}

static void a_ring_holds_the_window(Rig *rig) {
    static const Piece pieces[] = {
        {0, PROMPT, 0, 0, 30},  {0, PROMPT, 1, 0, 31},  {1, PROMPT, 0, 30, 30}, {2, PROMPT, 0, 60, 30},
        {3, BLOCK, 0, 90, 16},  {3, PROMPT, 1, 31, 30}, {4, DECODE, 0, 90, 8},  {5, PROMPT, 0, 98, 30},
        {6, DECODE, 0, 128, 1}, {6, DECODE, 1, 61, 4},
    };
    Shape shape = {.heads = {2, 1, 32}, .pairs = 16, .window = 34, .ring_pages = 3, .sharpness = 1};
    check_script(rig, make_layer(rig, shape, 2, 160), SCRIPT(pieces));
}

static void stale_keys_stay_hidden(Rig *rig) {
    // Guesses are left behind in the pages, and then another sequence moves into them.
    static const Piece pieces[] = {
        {0, PROMPT, 0, 0, 27}, {1, GUESS, 0, 27, 9}, {2, DECODE, 0, 27, 2}, {3, GUESS, 0, 29, 4},
        {4, PROMPT, 0, 29, 5}, {5, DECODE, 1, 0, 1}, {6, PICTURE, 1, 1, 3}, {7, DECODE, 1, 4, 1},
    };
    check_script(rig, make_layer(rig, TINY, 1, 64), SCRIPT(pieces));
}

static void check_after_history(Rig *rig, Shape shape, int length) {
    const Piece pieces[] = {
        {0, DECODE, 0, length, 1},
        {1, DECODE, 1, 0, 1},
        {1, CHECK, 0, length + 1, 4},
        {2, PROMPT, 0, length + 1, 5},
    };
    Layer *layer = make_layer(rig, shape, 2, length + 6);
    fill_history(rig, layer, 0, length);
    check_script(rig, layer, SCRIPT(pieces));
}

static void hundreds_of_cached_tokens_count(Rig *rig) {
    check_after_history(rig, (Shape){.heads = {2, 1, 32}, .pairs = 16}, 510);
}

static void thousands_of_cached_tokens_count(Rig *rig) {
    check_after_history(rig, LLAMA, 9001);
    check_after_history(rig, QWEN3, 2046);
    check_after_history(rig, HYBRID, 4095);
    Shape windowed = LLAMA;
    windowed.window = 1024;
    check_after_history(rig, windowed, 3000);
}

static void many_sequences_decode_together(Rig *rig) {
    Piece pieces[RIG_RUNS];
    Layer *layer = make_layer(rig, QWEN3, RIG_RUNS, 2 * RIG_RUNS);
    for (int sequence = 0; sequence < RIG_RUNS; sequence++) {
        pieces[sequence] = (Piece){0, DECODE, sequence, sequence * 37 % (2 * RIG_RUNS), 1};
        fill_history(rig, layer, sequence, pieces[sequence].history);
    }
    check_script(rig, layer, SCRIPT(pieces));
}

static void enter_script(Rig *rig, const Layer *layer, Ledger *ledger, Script script) {
    rig_describe(rig, "heads of %d", layer->shape.heads.head_size);
    while (batch_next(layer->batch, &script)) {
        ledger_enter(rig, ledger, layer->batch, run_step(rig, layer), layer->op.output->width);
    }
}

// Sequence 0 has `length` cached tokens, then a prompt of 37 rows, then 9 generated ones.
static void check_same_bits(Rig *rig, Shape shape, int length) {
    const int reply = length + 37;
    const Piece alone[] = {{0, PROMPT, 0, length, 37}, {1, DECODE, 0, reply, 9}};
    const Piece among_others[] = {
        {0, PROMPT, 1, 0, 5},           {0, PROMPT, 0, length, 1},      {1, DECODE, 1, 5, 2},
        {1, PROMPT, 0, length + 1, 33}, {2, PROMPT, 0, length + 34, 3}, {3, GUESS, 0, reply, 6},
        {4, DECODE, 0, reply, 1},       {5, DECODE, 1, 7, 11},          {5, CHECK, 0, reply + 1, 8},
        {6, DECODE, 0, reply + 1, 1},   {6, PROMPT, 1, 18, 3},
    };
    const Piece marks_swapped[] = {{0, DECODE, 0, length, 20}, {1, PROMPT, 0, length + 20, 26}};

    Ledger ledger = ledger_create(rig, 2, reply + 9);
    const Script scripts[] = {SCRIPT(alone), SCRIPT(among_others), SCRIPT(marks_swapped)};
    int script_count = rig->listed.device == TEST_PROCESSOR ? 3 : 2;
    for (int index = 0; index < script_count; index++) {
        rig_reopen(rig, 1 + index);
        Layer *layer = make_layer(rig, shape, 2, reply + 9);
        layer->batch->rotation = index;
        fill_history(rig, layer, 0, length);
        enter_script(rig, layer, &ledger, scripts[index]);
    }
    assert_true(ledger.repeats >= 37 + 9);
}

static void a_row_ignores_its_neighbours(Rig *rig) {
    check_same_bits(rig, TINY, 23);
}

static void a_row_far_in_ignores_its_neighbours(Rig *rig) {
    check_same_bits(rig, LLAMA, 2007);
    check_same_bits(rig, QWEN3, 215);
    check_same_bits(rig, HYBRID, 983);
    Shape windowed = LLAMA;
    windowed.window = 300;
    check_same_bits(rig, windowed, 530);
}

static void restored_pages_give_the_same_bits(Rig *rig) {
    static const Piece prompt[] = {{0, PROMPT, 0, 0, 40}};
    static const Piece reply[] = {{1, DECODE, 0, 40, 2}, {2, PROMPT, 0, 42, 3}};
    Layer *layer = make_layer(rig, TINY, 2, 64);
    Ledger ledger = ledger_create(rig, 1, 64);
    enter_script(rig, layer, &ledger, SCRIPT(prompt));
    const void *saved[2];
    for (int page = 0; page < 2; page++) {
        saved[page] = rig_save(rig, layer->op.pages, batch_pages(layer->batch, 0)[page]);
    }
    enter_script(rig, layer, &ledger, SCRIPT(reply));

    layer->batch->rotation = 1;
    for (int page = 0; page < 2; page++) {
        rig_restore(rig, layer->op.pages, batch_pages(layer->batch, 0)[page], saved[page]);
    }
    enter_script(rig, layer, &ledger, SCRIPT(reply));
    assert_int_equal(ledger.repeats, 5);
}

static void int8_pages_attend(Rig *rig) {
    rig->kv_format = KV_INT8;
    rig_reopen(rig, 2);
    real_head_sizes_attend(rig);
    awkward_shapes_attend(rig);
    masks_and_windows_hide_keys(rig);
    stale_keys_stay_hidden(rig);
    hundreds_of_cached_tokens_count(rig);
}

static void int8_pages_give_the_same_bits(Rig *rig) {
    rig->kv_format = KV_INT8;
    check_same_bits(rig, LLAMA, 500);
    restored_pages_give_the_same_bits(rig);
}

int main(int count, char **arguments) {
    (void)count;
    const RigTest tests[] = {
        SMALL_TEST(real_head_sizes_attend),
        SMALL_TEST(awkward_shapes_attend),
        SMALL_TEST(scores_may_pass_the_range_of_exp),
        LARGE_TEST(long_prompts_attend),
        SMALL_TEST(masks_and_windows_hide_keys),
        SMALL_TEST(a_ring_holds_the_window),
        SMALL_TEST(stale_keys_stay_hidden),
        SMALL_TEST(hundreds_of_cached_tokens_count),
        LARGE_TEST(thousands_of_cached_tokens_count),
        LARGE_TEST(many_sequences_decode_together),
        SMALL_TEST(a_row_ignores_its_neighbours),
        LARGE_TEST(a_row_far_in_ignores_its_neighbours),
        SMALL_TEST(restored_pages_give_the_same_bits),
        SMALL_TEST(int8_pages_attend),
        SMALL_TEST(int8_pages_give_the_same_bits),
    };
    return rig_main(tests, COUNT_OF(tests), arguments);
}
