// The ops that only move rows: embed, a plain transform, and read_rows.
#include "base/numbers.h"
#include "support/batch.h"
#include "support/estimate.h"
#include "weights/seeded.h"

// Decoding may round a weight's scaled level and its offset, either of which can be larger than the weight.
static void check_decoded(Rig *rig, int row, const float *actual, const float *weights, int width) {
    Estimate *expected = rig_allocate(rig, width, sizeof *expected);
    double largest = 0;
    for (int column = 0; column < width; column++) {
        largest = fmax(largest, fabsf(weights[column]));
    }
    for (int column = 0; column < width; column++) {
        expected[column] = (Estimate){weights[column], 4 * F32_NOISE * square(largest)};
    }
    assert_row_near(rig, row, actual, expected, width);
}

static void check_table(Rig *rig, WeightType type, int token_count, int width, const int32_t *row_order) {
    rig_describe(rig, "%s, %d x %d", weight_format(type)->name, token_count, width);
    TwinMatrix table = rig_seeded_matrix(rig, type, token_count, width, row_order);
    Rows *output = rig_rows(rig, ROWS_VALUES, width);
    Batch *batch = batch_of_rows(rig, 3, 6);
    int row_count = batch->step.row_count;
    for (int row = 0; row < row_count; row++) {
        batch->tokens[row] = random_below(&rig->random, token_count);
    }
    batch->tokens[1] = 0;
    batch->tokens[4] = token_count - 1;

    rig->ops->begin(rig->backend, &batch->step);
    rig->ops->embed(rig->backend, table.matrix, output);
    rig_finish(rig, NULL);

    const float *actual = rig_read(rig, output, row_count);
    for (int row = 0; row < row_count; row++) {
        const float *weights = table.values + (size_t)batch->tokens[row] * width;
        check_decoded(rig, row, actual + (size_t)row * width, weights, width);
    }
}

static void embed_decodes_every_type(Rig *rig) {
    for (WeightType type = 0; type < WEIGHT_TYPE_COUNT; type++) {
        int width = round_up(288, weight_format(type)->block_size);
        check_table(rig, type, 45, width, NULL);
        check_table(rig, type, 19, width, rig_shuffle(rig, 19));
    }
}

static void weights_keep_their_size(Rig *rig) {
    rig_seeded_matrix(rig, WEIGHT_F32, 1, 4096, NULL); // for the scratch memory that such rows need
    for (WeightType type = 0; type < WEIGHT_TYPE_COUNT; type++) {
        Error error;
        Weights weights;
        assert_succeeds(seeded_matrix(type, 64, 4096, 1, 0, &weights, &error), &error);
        const WeightGrid *grid = &weight_format(type)->grid;
        size_t size =
            weights_size(&weights) + (grid->entries != NULL ? sizeof(uint16_t) << grid->index_bits : 0);
        size_t before = rig->backend->held_size;
        assert_succeeds(rig->ops->create_matrix(rig->backend, &weights, NULL, &error), &error);
        seeded_matrix_free(&weights);
        size_t taken = rig->backend->held_size - before;
        if (taken < size || taken > size + size / 25) {
            fail_test("%zu bytes of %s take %zu", size, weight_format(type)->name, taken);
        }
    }
}

static void embed_reads_real_shapes(Rig *rig) {
    check_table(rig, WEIGHT_Q4_0, 248320, 32, NULL);
    check_table(rig, WEIGHT_Q4_K, 300, 5120, NULL);
    check_table(rig, WEIGHT_BF16, 300, 960, NULL);
}

static double rotated_back(const float *row, const float *signs, int block_size, int column) {
    int first = column - column % block_size;
    double sum = 0;
    for (int at = 0; at < block_size; at++) {
        sum += __builtin_parity((unsigned)(at & column)) ? -row[first + at] : row[first + at];
    }
    return signs[column] * sum / sqrt(block_size);
}

// tests/python/test_rotation.py has the matmuls.
static void a_rotated_table_leaves_brought_embeddings_alone(Rig *rig) {
    for (int block_size = SMALLEST_ROTATION; block_size <= LARGEST_ROTATION; block_size *= 2) {
        int width = block_size < 1024 ? 3 * block_size : block_size;
        TwinMatrix table = rig_seeded_matrix(rig, WEIGHT_Q8_0, 2, width, NULL);
        float *signs = rig_bell(rig, width, 0, 1);
        float *expected = rig_allocate(rig, width, sizeof *expected);
        for (int column = 0; column < width; column++) {
            signs[column] = copysignf(1, signs[column]);
            expected[column] = (float)rotated_back(table.values + width, signs, block_size, column);
        }
        Error error;
        Rotation rotation = {.signs = rig_vector(rig, signs, width), .block_size = block_size};
        assert_succeeds(rig->ops->set_rotation(rig->backend, (Matrix *)table.matrix, rotation, &error),
                        &error);
        Rows *output = rig_rows(rig, ROWS_VALUES, width);
        Batch *batch = batch_of_rows(rig, 0, 2);
        batch->tokens[0] = 1;
        batch->tokens[1] = TOKEN_EMBEDDED;
        batch->step.embeddings = signs;

        rig->ops->begin(rig->backend, &batch->step);
        rig->ops->embed(rig->backend, table.matrix, output);
        rig_finish(rig, NULL);

        const float *actual = rig_read(rig, output, 2);
        check_decoded(rig, 0, actual, expected, width);
        assert_memory_equal(actual + width, signs, (size_t)width * sizeof *signs);
    }
}

static void rows_may_bring_their_embeddings(Rig *rig) {
    enum {
        WIDTH = 96
    };
    Feed feed = rig_feed(rig, rig_bell(rig, RIG_TOKENS * WIDTH, 0, 1), WIDTH);
    Batch *batch = batch_of_rows(rig, 2, 9);
    const int embedded_rows[] = {2, 5, 6, 10};
    for (size_t index = 0; index < COUNT_OF(embedded_rows); index++) {
        batch->tokens[embedded_rows[index]] = TOKEN_EMBEDDED;
    }
    batch->step.embeddings = rig_bell(rig, COUNT_OF(embedded_rows) * WIDTH, 0, 1);

    rig->ops->begin(rig->backend, &batch->step);
    rig_load(rig, &feed);
    rig_finish(rig, NULL);

    const float *actual = rig_read(rig, feed.rows, batch->step.row_count);
    const float *brought = batch->step.embeddings;
    for (int row = 0; row < batch->step.row_count; row++, actual += WIDTH) {
        if (batch->tokens[row] == TOKEN_EMBEDDED) {
            assert_memory_equal(actual, brought, WIDTH * sizeof(float));
            brought += WIDTH;
        } else {
            assert_memory_equal(actual, feed_entry(&feed, batch->tokens[row]), WIDTH * sizeof(float));
        }
    }
}

static void check_copy(Rig *rig, int width, int generated, int prompt) {
    Feed first = rig_feed(rig, rig_bell(rig, RIG_TOKENS * width, 0, 1), width);
    Feed second = rig_feed(rig, rig_bell(rig, RIG_TOKENS * width, 0, 1), width);
    Rows *kept = rig_rows(rig, ROWS_VALUES, width);
    Batch *batch = batch_of_rows(rig, generated, prompt);

    rig->ops->begin(rig->backend, &batch->step);
    rig_load(rig, &first);
    TransformOp copy = transform_of(first.rows, kept);
    rig->ops->transform(rig->backend, &copy);
    rig->ops->embed(rig->backend, second.table, first.rows);
    rig_finish(rig, NULL);

    Error error;
    float *actual = rig_allocate(rig, width, sizeof *actual);
    for (int row = 0; row < batch->step.row_count; row++) {
        assert_succeeds(rig->ops->read_rows(rig->backend, kept, row, 1, actual, &error), &error);
        assert_memory_equal(actual, feed_entry(&first, batch->tokens[row]), width * sizeof *actual);
        assert_succeeds(rig->ops->read_rows(rig->backend, first.rows, row, 1, actual, &error), &error);
        assert_memory_equal(actual, feed_entry(&second, batch->tokens[row]), width * sizeof *actual);
    }
}

static void a_copy_outlasts_its_source(Rig *rig) {
    check_copy(rig, 6, 1, 0);
    check_copy(rig, 160, 5, 7);
}

static void a_full_step_is_copied(Rig *rig) {
    check_copy(rig, 5120, RIG_GENERATED_ROWS, RIG_ROWS - RIG_GENERATED_ROWS);
}

int main(int count, char **arguments) {
    (void)count;
    const RigTest tests[] = {
        SMALL_TEST(embed_decodes_every_type),
        SMALL_TEST(weights_keep_their_size),
        LARGE_TEST(embed_reads_real_shapes),
        SMALL_TEST(a_rotated_table_leaves_brought_embeddings_alone),
        SMALL_TEST(rows_may_bring_their_embeddings),
        SMALL_TEST(a_copy_outlasts_its_source),
        LARGE_TEST(a_full_step_is_copied),
    };
    return rig_main(tests, COUNT_OF(tests), arguments);
}
