// The gated delta net, against its recurrence in double, one row at a time.
#include "base/numbers.h"
#include "support/batch.h"
#include "support/estimate.h"

enum {
    HEAD_LIMIT = 128,
    CHUNK_ROWS = 64, // a GPU cuts prompts at multiples of this
};

static const float EPSILON = 1e-5F;

static const DeltaShape TINY = {2, 6, 32};
static const DeltaShape REAL = {2, 6, 128};

typedef struct Layer {
    Feed mixed;
    Feed gate;
    Feed decay;
    Feed strength;
    const float *taps;
    const float *decay_rate;
    const float *decay_bias;
    const float *norm;
    DeltaOp op;
    Batch *batch;
    double *states; // the reference's: [slot][value head][key][value]
    bool *chunked;  // [slot]: a GPU has put prompt rows into the state
} Layer;

// ---- Setting up ----

static Feed bell_feed(Rig *rig, int width, float deviation) {
    return rig_feed(rig, rig_bell(rig, RIG_TOKENS * width, 0, deviation), width);
}

// From heads that remember hundreds of rows to heads that forget each at once.
static const float *make_decay_rates(Rig *rig, int count) {
    static const float rates[] = {-0.002F, -0.3F, -14, -0.03F, -1.5F};
    float *values = rig_allocate(rig, count, sizeof *values);
    for (int head = 0; head < count; head++) {
        values[head] = rates[head % COUNT_OF(rates)];
    }
    return values;
}

// Some of these overflow a softplus that takes exp first.
static Feed make_decays(Rig *rig, int width) {
    float *values = rig_bell(rig, RIG_TOKENS * width, 0, 1.5F);
    for (int index = 0; index < RIG_TOKENS * width; index += 53) {
        values[index] = index % 2 == 0 ? 100 : -100;
    }
    return rig_feed(rig, values, width);
}

static Layer *make_layer(Rig *rig, DeltaShape shape, bool tiled_heads, int slot_count) {
    int heads = shape.value_heads;
    int size = shape.head_size;
    int channels = (2 * shape.key_heads + heads) * size;
    Layer *layer = rig_allocate(rig, 1, sizeof *layer);
    layer->mixed = bell_feed(rig, channels, 1);
    layer->gate = bell_feed(rig, heads * size, 1.5F);
    layer->decay = make_decays(rig, heads);
    layer->strength = bell_feed(rig, heads, 2);
    layer->taps = rig_bell(rig, channels * DELTA_TAPS, 0, 0.6F);
    layer->decay_rate = make_decay_rates(rig, heads);
    layer->decay_bias = rig_bell(rig, heads, 0, 1);
    layer->norm = rig_bell(rig, size, 1, 0.3F);
    layer->batch = batch_create(rig, slot_count, 1024);
    layer->states = rig_allocate(rig, (size_t)slot_count * heads * size * size, sizeof(double));
    layer->chunked = rig_allocate(rig, slot_count, sizeof(bool));

    Error error;
    Store *states = rig->ops->create_states(rig->backend, shape, slot_count, &error);
    assert_succeeds(states, &error);
    assert_int_equal(states->unit_count, slot_count);
    assert_int_equal(states->unit_size, rig->ops->state_size(rig->backend, shape));

    layer->op = (DeltaOp){
        .shape = shape,
        .tiled_heads = tiled_heads,
        .mixed = layer->mixed.rows,
        .gate = layer->gate.rows,
        .decay = layer->decay.rows,
        .strength = layer->strength.rows,
        .taps = rig_vector(rig, layer->taps, channels * DELTA_TAPS),
        .decay_rate = rig_vector(rig, layer->decay_rate, heads),
        .decay_bias = rig_vector(rig, layer->decay_bias, heads),
        .output_norm = {rig_vector(rig, layer->norm, size), EPSILON},
        .states = states,
        .output = rig_rows(rig, ROWS_OPERAND, heads * size),
    };
    return layer;
}

static const float *run_step(Rig *rig, const Layer *layer) {
    rig->ops->begin(rig->backend, &layer->batch->step);
    rig_load(rig, &layer->mixed);
    rig_load(rig, &layer->gate);
    rig_load(rig, &layer->decay);
    rig_load(rig, &layer->strength);
    rig->ops->delta(rig->backend, &layer->op);
    rig_finish(rig, NULL);
    return rig_read(rig, layer->op.output, layer->batch->step.row_count);
}

// ---- The reference ----

// What one row brings to one value head.
typedef struct HeadInputs {
    double query[HEAD_LIMIT];
    double key[HEAD_LIMIT];
    double value[HEAD_LIMIT];
    double decay;
    double strength;
    const float *gate;
} HeadInputs;

// `head` counts through the queries, the keys and the values.
static void convolve(const Layer *layer, const Piece *piece, int place, int head, double *values) {
    int size = layer->op.shape.head_size;
    for (int index = 0; index < size; index++) {
        int channel = head * size + index;
        double sum = 0;
        for (int back = 0; back < DELTA_TAPS && back <= place; back++) {
            double tap = layer->taps[channel * DELTA_TAPS + DELTA_TAPS - 1 - back];
            sum += tap * feed_entry(&layer->mixed, piece_token(piece, place - back))[channel];
        }
        values[index] = silu(sum);
    }
}

static void set_length(double *values, int size, double length) {
    double squares = 1e-6;
    for (int index = 0; index < size; index++) {
        squares += square(values[index]);
    }
    for (int index = 0; index < size; index++) {
        values[index] *= length / sqrt(squares);
    }
}

static HeadInputs gather(const Layer *layer, const Piece *piece, int place, int head) {
    DeltaShape shape = layer->op.shape;
    int key_head =
        layer->op.tiled_heads ? head % shape.key_heads : head / (shape.value_heads / shape.key_heads);
    int32_t token = piece_token(piece, place);
    double time_step = log1p(exp((double)feed_entry(&layer->decay, token)[head] + layer->decay_bias[head]));
    HeadInputs inputs = {.decay = exp(layer->decay_rate[head] * time_step),
                         .strength = sigmoid(feed_entry(&layer->strength, token)[head]),
                         .gate = feed_entry(&layer->gate, token) + (size_t)head * shape.head_size};
    convolve(layer, piece, place, key_head, inputs.query);
    convolve(layer, piece, place, shape.key_heads + key_head, inputs.key);
    convolve(layer, piece, place, 2 * shape.key_heads + head, inputs.value);
    set_length(inputs.query, shape.head_size, 1 / sqrt(shape.head_size));
    set_length(inputs.key, shape.head_size, 1);
    return inputs;
}

static void update_state(const HeadInputs *inputs, int size, double *state) {
    double recalled[HEAD_LIMIT] = {0};
    for (int key = 0; key < size; key++) {
        for (int value = 0; value < size; value++) {
            state[key * size + value] *= inputs->decay;
            recalled[value] += state[key * size + value] * inputs->key[key];
        }
    }
    for (int key = 0; key < size; key++) {
        for (int value = 0; value < size; value++) {
            state[key * size + value] +=
                inputs->key[key] * inputs->strength * (inputs->value[value] - recalled[value]);
        }
    }
}

// `noise` is that of each entry of the state. The terms of S'q may cancel, but their noise does not.
static void read_state(const Layer *layer, const HeadInputs *inputs, const double *state, double noise,
                       Estimate *output) {
    int size = layer->op.shape.head_size;
    double sums[HEAD_LIMIT] = {0};
    double terms[HEAD_LIMIT] = {0};
    for (int key = 0; key < size; key++) {
        for (int value = 0; value < size; value++) {
            sums[value] += state[key * size + value] * inputs->query[key];
            terms[value] += square(state[key * size + value] * inputs->query[key]);
        }
    }
    double mean_square = EPSILON;
    double mean_terms = 0;
    for (int value = 0; value < size; value++) {
        mean_square += square(sums[value]) / size;
        mean_terms += terms[value] / size;
    }
    for (int value = 0; value < size; value++) {
        double factor = layer->norm[value] * silu(inputs->gate[value]) / sqrt(mean_square);
        double variance = (terms[value] + mean_terms + square(sums[value])) * noise;
        output[value] = (Estimate){sums[value] * factor, variance * square(factor)};
    }
}

static void check_head(Rig *rig, const Layer *layer, const Piece *piece, const Run *run, int head,
                       const float *actual) {
    DeltaShape shape = layer->op.shape;
    int size = shape.head_size;
    size_t area = (size_t)size * size;
    double *kept = layer->states + ((size_t)run->slot * shape.value_heads + head) * area;
    double *state = rig_allocate(rig, area, sizeof *state);
    if (run->history > 0) {
        memcpy(state, kept, area * sizeof *state);
    }
    // An entry carries the noise of each row that it remembers, and a head remembers about `size` rows. The
    // chunked rule takes a row through four products of bf16 operands.
    double noise = layer->chunked[run->slot] ? 8 * BF16_NOISE : 8 * size * FUNCTION_NOISE;
    rig_describe(rig, "head %d of %d/%d x %d, step %d, sequence %d after %d tokens", head, shape.key_heads,
                 shape.value_heads, size, piece->step, piece->sequence, piece->history);
    for (int row = 0; row < run->row_count; row++) {
        HeadInputs inputs = gather(layer, piece, run->history + row, head);
        Estimate expected[HEAD_LIMIT];
        update_state(&inputs, size, state);
        read_state(layer, &inputs, state, noise, expected);
        estimate_operand(rig->arithmetic, expected, size);
        assert_each_near(rig, row, actual + ((size_t)row * shape.value_heads + head) * size, expected, size);
    }
    if (run->commits) {
        memcpy(kept, state, area * sizeof *state);
    }
}

static void check_script(Rig *rig, const Layer *layer, Script script) {
    Batch *batch = layer->batch;
    while (batch_next(batch, &script)) {
        const float *actual = run_step(rig, layer);
        for (int index = 0; index < batch->step.run_count; index++) {
            const Run *run = &batch->runs[index];
            layer->chunked[run->slot] |= run->kind == RUN_PROMPT && rig->arithmetic == ARITHMETIC_BF16;
            for (int head = 0; head < layer->op.shape.value_heads; head++) {
                check_head(rig, layer, &batch->pieces[index], run, head, actual);
            }
            actual += (size_t)run->row_count * layer->op.output->width;
        }
    }
}

// ---- Tests ----

// Runs shorter than the convolution, as long, and longer.
static const Piece SHORT_RUNS[] = {
    {0, DECODE, 0, 0, 1}, {0, PROMPT, 1, 0, 2}, {1, DECODE, 0, 1, 1},  {1, PROMPT, 1, 2, 7},
    {2, DECODE, 1, 9, 2}, {2, DECODE, 0, 2, 4}, {3, PROMPT, 1, 11, 1}, {4, DECODE, 1, 12, 3},
};

static void every_head_size_follows_the_rule(Rig *rig) {
    const DeltaShape shapes[] = {TINY, {2, 2, 64}, {1, 3, 128}};
    for (size_t index = 0; index < COUNT_OF(shapes); index++) {
        check_script(rig, make_layer(rig, shapes[index], false, 2), SCRIPT(SHORT_RUNS));
    }
}

static void value_heads_may_be_tiled(Rig *rig) {
    check_script(rig, make_layer(rig, TINY, true, 2), SCRIPT(SHORT_RUNS));
}

static void a_prompt_crosses_chunks(Rig *rig) {
    static const Piece pieces[] = {{0, PROMPT, 0, 0, 61}, {1, PROMPT, 0, 61, 70}, {2, DECODE, 0, 131, 2}};
    check_script(rig, make_layer(rig, (DeltaShape){1, 3, 32}, false, 1), SCRIPT(pieces));
}

static void long_prompts_follow_the_rule(Rig *rig) {
    static const Piece pieces[] = {
        {0, DECODE, 2, 0, 64},  {0, PROMPT, 0, 0, 257}, {0, PROMPT, 1, 0, 63},
        {1, CHECK, 2, 64, 16},  {1, DECODE, 1, 63, 1},  {1, PROMPT, 0, 257, 130},
        {2, DECODE, 0, 387, 5}, {2, DECODE, 2, 64, 9},  {2, PROMPT, 1, 64, 64},
    };
    check_script(rig, make_layer(rig, REAL, true, 3), SCRIPT(pieces));
    check_script(rig, make_layer(rig, (DeltaShape){2, 4, 64}, false, 3), SCRIPT(pieces));
}

static void the_largest_layer_follows_the_rule(Rig *rig) {
    check_script(rig, make_layer(rig, (DeltaShape){16, 48, 128}, false, 2), SCRIPT(SHORT_RUNS));
}

static void many_sequences_decode_together(Rig *rig) {
    Piece pieces[2 * RIG_RUNS];
    for (int sequence = 0; sequence < RIG_RUNS; sequence++) {
        int length = 1 + sequence % 5;
        pieces[sequence] = (Piece){0, PROMPT, sequence, 0, length};
        pieces[2 * RIG_RUNS - 1 - sequence] = (Piece){1, DECODE, sequence, length, 1};
    }
    check_script(rig, make_layer(rig, (DeltaShape){1, 3, 128}, false, RIG_RUNS), SCRIPT(pieces));
}

static void a_new_sequence_forgets_its_slot(Rig *rig) {
    static const Piece pieces[] = {
        {0, PROMPT, 0, 0, 6}, {1, DECODE, 1, 0, 1}, {2, DECODE, 1, 1, 4},
        {3, PROMPT, 2, 0, 2}, {4, PROMPT, 2, 2, 3},
    };
    check_script(rig, make_layer(rig, TINY, false, 1), SCRIPT(pieces));
}

static void a_guess_leaves_the_state_alone(Rig *rig) {
    static const Piece prompt[] = {{0, PROMPT, 0, 0, 5}, {0, PROMPT, 1, 0, 2}};
    static const Piece guesses[] = {{1, GUESS, 0, 5, 7}, {1, DECODE, 1, 2, 1}, {2, GUESS, 0, 0, 2}};
    static const Piece reply[] = {{3, DECODE, 0, 5, 2}};
    Layer *layer = make_layer(rig, TINY, false, 2);
    Store *states = layer->op.states;
    check_script(rig, layer, SCRIPT(prompt));
    const void *before = rig_save(rig, states, batch_slot(layer->batch, 0));
    check_script(rig, layer, SCRIPT(guesses));
    const void *after = rig_save(rig, states, batch_slot(layer->batch, 0));
    assert_memory_equal(before, after, states->unit_size);
    check_script(rig, layer, SCRIPT(reply));
}

static void enter_script(Rig *rig, const Layer *layer, Ledger *ledger, Script script) {
    rig_describe(rig, "heads of %d", layer->op.shape.head_size);
    while (batch_next(layer->batch, &script)) {
        ledger_enter(rig, ledger, layer->batch, run_step(rig, layer), layer->op.output->width);
    }
}

static void check_same_bits(Rig *rig, DeltaShape shape) {
    enum {
        REPLY = CHUNK_ROWS + 6
    };
    static const Piece alone[] = {{0, PROMPT, 0, 0, REPLY}, {1, DECODE, 0, REPLY, 9}};
    static const Piece among_others[] = {
        {0, PROMPT, 1, 0, 5},          {0, PROMPT, 0, 0, CHUNK_ROWS}, {1, DECODE, 1, 5, 2},
        {1, PROMPT, 0, CHUNK_ROWS, 6}, {2, GUESS, 0, REPLY, 4},       {3, DECODE, 0, REPLY, 1},
        {4, DECODE, 1, 7, 3},          {4, CHECK, 0, REPLY + 1, 8},   {5, DECODE, 0, REPLY + 1, 2},
        {5, PROMPT, 1, 10, 3},         {6, DECODE, 0, REPLY + 3, 6},
    };
    // Only a processor promises the same bits however a prompt is cut and marked.
    static const Piece cut_anywhere[] = {{0, DECODE, 0, 0, 2}, {1, PROMPT, 0, 2, 41}, {2, PROMPT, 0, 43, 36}};

    Ledger ledger = ledger_create(rig, 2, REPLY + 9);
    const Script scripts[] = {SCRIPT(alone), SCRIPT(among_others), SCRIPT(cut_anywhere)};
    int script_count = rig->listed.device == TEST_PROCESSOR ? 3 : 2;
    for (int index = 0; index < script_count; index++) {
        rig_reopen(rig, 1 + index);
        Layer *layer = make_layer(rig, shape, false, 2);
        layer->batch->rotation = index;
        enter_script(rig, layer, &ledger, scripts[index]);
    }
    assert_true(ledger.repeats >= REPLY + 9);
}

static void a_row_ignores_its_neighbours(Rig *rig) {
    check_same_bits(rig, (DeltaShape){1, 2, 32});
}

static void a_row_of_real_size_ignores_its_neighbours(Rig *rig) {
    check_same_bits(rig, REAL);
}

static void a_restored_state_gives_the_same_bits(Rig *rig) {
    static const Piece prompt[] = {{0, PROMPT, 0, 0, 6}};
    static const Piece reply[] = {{1, DECODE, 0, 6, 2}, {2, PROMPT, 0, 8, 3}};
    Layer *layer = make_layer(rig, TINY, false, 2);
    Ledger ledger = ledger_create(rig, 1, 11);
    enter_script(rig, layer, &ledger, SCRIPT(prompt));
    const void *saved = rig_save(rig, layer->op.states, batch_slot(layer->batch, 0));
    enter_script(rig, layer, &ledger, SCRIPT(reply));

    layer->batch->rotation = 1;
    rig_restore(rig, layer->op.states, batch_slot(layer->batch, 0), saved);
    enter_script(rig, layer, &ledger, SCRIPT(reply));
    assert_int_equal(ledger.repeats, 5);
}

// Of 5 MB, which a GPU moves in several pieces.
static void a_large_state_comes_back_whole(Rig *rig) {
    Error error;
    Store *states = rig->ops->create_states(rig->backend, (DeltaShape){1, 75, 128}, 2, &error);
    assert_succeeds(states != NULL, &error);
    const float *written[2];
    for (int slot = 0; slot < 2; slot++) {
        written[slot] = rig_bell(rig, (int)(states->unit_size / sizeof(float)), 0, 1);
        rig_restore(rig, states, slot, written[slot]);
    }
    for (int slot = 0; slot < 2; slot++) {
        assert_memory_equal(rig_save(rig, states, slot), written[slot], states->unit_size);
    }
}

// Every count of kept rows, in a chain, beside a neighbour that keeps other counts. Both states are compared
// with those of sequences that commit the same rows.
static void check_replay(Rig *rig, DeltaShape shape, bool tiled_heads, int stride) {
    Layer *layer = make_layer(rig, shape, tiled_heads, 4);
    Store *states = layer->op.states;
    Ledger ledger = ledger_create(rig, 2, 512);
    int lengths[2] = {0};
    for (int kept = 0; kept <= TAPE_ROWS; kept += stride) {
        const Piece checks[] = {{0, CHECK, 0, lengths[0], min_int(kept + 3, TAPE_ROWS)},
                                {0, kept % 3 == 2 ? DECODE : CHECK, 1, lengths[1], TAPE_ROWS - kept / 2}};
        enter_script(rig, layer, &ledger, SCRIPT(checks));
        lengths[0] += kept;
        lengths[1] += kept % 3 == 2 ? checks[1].row_count : TAPE_ROWS - kept;
    }
    const Piece last[] = {{0, CHECK, 0, lengths[0], 2}, {0, CHECK, 1, lengths[1], 5}};
    enter_script(rig, layer, &ledger, SCRIPT(last));
    const Piece replays[] = {{0, DECODE, 0, ++lengths[0], 0}, {0, DECODE, 1, lengths[1] += 4, 0}};
    assert_true(batch_next(layer->batch, &SCRIPT(replays)));
    rig->ops->begin(rig->backend, &layer->batch->step);
    rig->ops->delta(rig->backend, &layer->op);
    rig_finish(rig, NULL);

    for (int sequence = 0; sequence < 2; sequence++) {
        layer->batch->rotation = 0;
        const void *replayed = rig_save(rig, states, batch_slot(layer->batch, sequence));
        layer->batch->rotation = 2;
        for (int done = 0; done < lengths[sequence]; done += RIG_GENERATED_ROWS) {
            const Piece plain[] = {
                {0, DECODE, sequence, done, min_int(lengths[sequence] - done, RIG_GENERATED_ROWS)}};
            enter_script(rig, layer, &ledger, SCRIPT(plain));
        }
        const void *committed = rig_save(rig, states, batch_slot(layer->batch, sequence));
        assert_memory_equal(replayed, committed, states->unit_size);
    }
    assert_true(ledger.repeats >= lengths[0] + lengths[1]);
}

static void a_replay_gives_the_bits_of_a_commit(Rig *rig) {
    check_replay(rig, (DeltaShape){1, 2, 32}, false, 1);
    check_replay(rig, (DeltaShape){1, 1, 128}, false, 8);
}

static void a_replay_of_real_size_gives_the_bits_of_a_commit(Rig *rig) {
    check_replay(rig, REAL, true, 1);
    check_replay(rig, (DeltaShape){2, 4, 64}, false, 1);
}

int main(int count, char **arguments) {
    (void)count;
    const RigTest tests[] = {
        SMALL_TEST(every_head_size_follows_the_rule),
        SMALL_TEST(value_heads_may_be_tiled),
        SMALL_TEST(a_prompt_crosses_chunks),
        LARGE_TEST(long_prompts_follow_the_rule),
        LARGE_TEST(the_largest_layer_follows_the_rule),
        LARGE_TEST(many_sequences_decode_together),
        SMALL_TEST(a_new_sequence_forgets_its_slot),
        SMALL_TEST(a_guess_leaves_the_state_alone),
        SMALL_TEST(a_row_ignores_its_neighbours),
        LARGE_TEST(a_row_of_real_size_ignores_its_neighbours),
        SMALL_TEST(a_restored_state_gives_the_same_bits),
        SMALL_TEST(a_large_state_comes_back_whole),
        SMALL_TEST(a_replay_gives_the_bits_of_a_commit),
        LARGE_TEST(a_replay_of_real_size_gives_the_bits_of_a_commit),
    };
    return rig_main(tests, COUNT_OF(tests), arguments);
}
