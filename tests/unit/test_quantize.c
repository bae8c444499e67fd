#include <stdlib.h>

#include "base/numbers.h"
#include "base/random.h"
#include "support/testing.h"
#include "weights/quantize.h"
#include "weights/seeded.h"

enum {
    COLUMNS = 16384
};

static float original[COLUMNS];
static float decoded[COLUMNS];

static bool quantize_supports(WeightType type) {
    return weight_format(type)->code_bits == 0 || type == WEIGHT_Q8_0 || type == WEIGHT_Q4_0 ||
           type == WEIGHT_Q5_0 || type == WEIGHT_Q4_K || type == WEIGHT_Q5_K || type == WEIGHT_Q6_K;
}

static void round_trip(WeightType type, int columns) {
    void *blocks = must_allocate(weight_bytes(type, (size_t)columns), 1);
    quantize_row(type, original, columns, blocks);
    weights_decode_row(&(Weights){.type = type, .rows = 1, .columns = columns, .data = blocks}, 0, decoded);
    free(blocks);
}

static void draw(float mean, float deviation) {
    Random random = {7};
    for (int at = 0; at < COLUMNS; at++) {
        original[at] = mean + deviation * random_bell(&random);
    }
}

// Each group rounded to an even grid over its range, with exact steps and offsets.
static double error_of_plain_rounding(const WeightFormat *format) {
    float *rounded = must_allocate(COLUMNS, sizeof *rounded);
    float steps = (float)((1 << format->code_bits) - 1);
    for (int first = 0; first < COLUMNS; first += format->group_size) {
        float least = 0;
        float most = 0;
        for (int at = first; at < first + format->group_size; at++) {
            least = fminf(least, format->has_offset ? original[at] : -fabsf(original[at]));
            most = fmaxf(most, format->has_offset ? original[at] : fabsf(original[at]));
        }
        float step = (most - least) / (format->has_offset ? steps : steps - 1);
        for (int at = first; at < first + format->group_size; at++) {
            rounded[at] = least + step * roundf((original[at] - least) / step);
        }
    }
    double error = relative_error(rounded, original, COLUMNS);
    free(rounded);
    return error;
}

static void the_search_beats_plain_rounding(void **state) {
    (void)state;
    static const WeightType TYPES[] = {WEIGHT_Q4_0, WEIGHT_Q5_0, WEIGHT_Q4_K, WEIGHT_Q5_K, WEIGHT_Q6_K};
    static const float DEVIATIONS[] = {0.01F, 1, 3000};
    for (size_t index = 0; index < COUNT_OF(TYPES); index++) {
        for (size_t size = 0; size < COUNT_OF(DEVIATIONS); size++) {
            draw(0, DEVIATIONS[size]);
            round_trip(TYPES[index], COLUMNS);
            double plain = error_of_plain_rounding(weight_format(TYPES[index]));
            assert_true(relative_error(decoded, original, COLUMNS) < 0.95 * plain);
        }
    }
}

static void awkward_rows_come_back_close(void **state) {
    (void)state;
    static const float CASES[][2] = {{1, 0}, {-1, 0}, {1, 0.1F}, {-1, 0.1F}, {0, 1e-3F}, {60000, 1000}};
    for (WeightType type = 0; type < WEIGHT_TYPE_COUNT; type++) {
        for (size_t index = 0; quantize_supports(type) && index < COUNT_OF(CASES); index++) {
            int columns = 256 + weight_format(type)->block_size;
            draw(CASES[index][0], CASES[index][1]);
            round_trip(type, columns);
            assert_true(relative_error(decoded, original, (size_t)columns) < 0.1);
        }
    }
}

static void zeros_stay_zero_and_extremes_stay_finite(void **state) {
    (void)state;
    static const float EXTREMES[] = {1e-42F, 1e-20F, 3e38F, INFINITY, NAN};
    for (WeightType type = WEIGHT_Q8_0; type < WEIGHT_TYPE_COUNT; type++) {
        for (size_t index = 0; quantize_supports(type) && index < COUNT_OF(EXTREMES); index++) {
            draw(0, EXTREMES[index]);
            memset(original, 0, 256 * sizeof *original);
            round_trip(type, 512);
            for (int at = 0; at < 256; at++) {
                assert_true(decoded[at] == 0 && isfinite(decoded[256 + at]));
            }
        }
    }
}

static void seeded_matrices_have_the_wanted_deviation(void **state) {
    (void)state;
    for (WeightType type = 0; type < WEIGHT_TYPE_COUNT; type++) {
        Error error;
        Weights weights;
        assert_succeeds(seeded_matrix(type, 2, COLUMNS, 0.02F, 5, &weights, &error), &error);
        weights_decode_row(&weights, 1, decoded);
        seeded_matrix_free(&weights);
        double sum = 0;
        double squares = 0;
        for (int at = 0; at < COLUMNS; at++) {
            sum += decoded[at];
            squares += (double)decoded[at] * decoded[at];
        }
        assert_true(fabs(sum / COLUMNS) < 0.002);
        assert_true(fabs(sqrt(squares / COLUMNS) - 0.02) < 0.002);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_search_beats_plain_rounding),
        cmocka_unit_test(awkward_rows_come_back_close),
        cmocka_unit_test(zeros_stay_zero_and_extremes_stay_finite),
        cmocka_unit_test(seeded_matrices_have_the_wanted_deviation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
