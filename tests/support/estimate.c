#include "support/estimate.h"

#include "base/numbers.h"

// Noise passes this many deviations once in 10^11 values.
static const double FAR_OUT = 7;

// Lets a result that underflows in f32 be zero.
static const double LEAST_VARIANCE = 1e-60;

void estimate_norm(const float *values, const float *weight, float epsilon, int count, Estimate *normed) {
    double squares = 0;
    for (int index = 0; index < count; index++) {
        normed[index] = (Estimate){values[index], 0};
        squares += square(values[index]);
    }
    if (weight == NULL) {
        return;
    }
    double scale = 1 / sqrt(squares / count + epsilon);
    for (int index = 0; index < count; index++) {
        double value = values[index] * scale * weight[index];
        normed[index] = (Estimate){value, square(value) * (count * F32_NOISE + FUNCTION_NOISE)};
    }
}

static double activated(Activation activation, double value) {
    switch (activation) {
    case ACTIVATION_SILU:
        return silu(value);
    case ACTIVATION_GELU_TANH:
        return value * sigmoid(2 * sqrt(2 / M_PI) * (value + 0.044715 * pow(value, 3)));
    case ACTIVATION_GELU:
        return value * erfc(-value / M_SQRT2) / 2;
    case ACTIVATION_SIGMOID:
        return sigmoid(value);
    case ACTIVATION_TANH:
        return tanh(value);
    case ACTIVATION_NONE:
        break;
    }
    return value;
}

// Each curve has a share between 0 and 1 in it, which is right to a few last places of 1. The slope is the
// steepest within three deviations, since a curve may be flat just where the input is.
Estimate estimate_activation(Activation activation, Estimate input) {
    if (activation == ACTIVATION_NONE) {
        return input;
    }
    double value = activated(activation, input.value);
    double reach = 3 * sqrt(input.variance);
    double change = fmax(fabs(activated(activation, input.value + reach) - value),
                         fabs(activated(activation, input.value - reach) - value));
    bool is_share = activation == ACTIVATION_SIGMOID || activation == ACTIVATION_TANH;
    return (Estimate){value, square(change / 3) + (is_share ? 1 : square(input.value)) * FUNCTION_NOISE};
}

static void round_int8_block(Estimate *block, int count) {
    double largest = 0;
    for (int index = 0; index < count; index++) {
        largest = fmax(largest, fabs(block[index].value) + sqrt(block[index].variance));
    }
    for (int index = 0; index < count; index++) {
        block[index].variance += square(largest / INT8_MAX) / 12;
    }
}

void estimate_int8(Estimate *row, int width, int block_size) {
    for (int first = 0; first < width; first += block_size) {
        round_int8_block(row + first, min_int(block_size, width - first));
    }
}

void estimate_operand(Arithmetic arithmetic, Estimate *row, int width) {
    double noise = arithmetic == ARITHMETIC_BF16 ? BF16_NOISE : F32_NOISE;
    for (int index = 0; index < width; index++) {
        row[index].variance += square(row[index].value) * noise;
    }
}

void estimate_rounded_input(Arithmetic arithmetic, WeightType type, Estimate *row, int width) {
    estimate_operand(arithmetic, row, width);
    // A processor scales its input as often as quantized weights are scaled, and leaves it be for floats.
    const WeightFormat *format = weight_format(type);
    if (arithmetic == ARITHMETIC_INT8 && format->code_bits > 0) {
        estimate_int8(row, width, format->span_size);
    }
}

void estimate_terms(Arithmetic arithmetic, Estimate *row, int width) {
    double noise = (2 * width + 64) * F32_NOISE + (arithmetic == ARITHMETIC_BF16 ? BF16_NOISE : 0);
    for (int column = 0; column < width; column++) {
        row[column].variance += square(row[column].value) * noise;
    }
}

Estimate estimate_product(Arithmetic arithmetic, const TwinMatrix *twin, int output, const Estimate *input,
                          double bias) {
    int columns = twin->matrix->columns;
    const float *weights = twin->values + (size_t)output * columns;
    Estimate sum = {bias, 0};
    for (int column = 0; column < columns; column++) {
        // A small weight may be the difference of a level and an offset of the usual size, 1 / sqrt(columns).
        sum.value += weights[column] * input[column].value;
        sum.variance += (square(weights[column]) + 1.0 / columns) * input[column].variance;
    }
    // A GPU rounds a group's offset to bf16 before it makes the weights.
    const float *offsets = twin->offsets + (size_t)output * columns;
    for (int column = 0; arithmetic == ARITHMETIC_BF16 && column < columns; column++) {
        sum.variance += square(offsets[column] * input[column].value) * BF16_NOISE;
    }
    sum.variance += square(sum.value) * 4 * F32_NOISE;
    return sum;
}

Estimate estimate_gated(Activation activation, Estimate gate, Estimate up) {
    Estimate opening = estimate_activation(activation, gate);
    return (Estimate){opening.value * up.value, opening.variance * (square(up.value) + up.variance) +
                                                    square(opening.value) * up.variance};
}

// In deviations.
static double distance(float actual, Estimate expected) {
    return fabs(actual - expected.value) / sqrt(expected.variance + LEAST_VARIANCE);
}

void assert_each_near(const Rig *rig, int row, const float *actual, const Estimate *expected, int width) {
    for (int column = 0; column < width; column++) {
        double gap = distance(actual[column], expected[column]);
        if (isnan(gap) || gap > FAR_OUT) {
            fail_test("%s: row %d, column %d is %.9g and not %.9g: %.3g times the rounding noise",
                      rig->subject, row, column, actual[column], expected[column].value, gap);
        }
    }
}

void assert_row_near(const Rig *rig, int row, const float *actual, const Estimate *expected, int width) {
    assert_each_near(rig, row, actual, expected, width);
    double squares = 0;
    for (int column = 0; column < width; column++) {
        squares += square(distance(actual[column], expected[column]));
    }
    // Values of a row share roundings, so their mean settles more slowly than independent noise would.
    double typical = sqrt(squares / width);
    if (typical > 1.25 + FAR_OUT / sqrt(2.0 * width)) {
        fail_test("%s: row %d as a whole is off by %.3g times the rounding noise", rig->subject, row,
                  typical);
    }
}
