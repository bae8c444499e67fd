// The transform and convolve ops, as backend/ops.h defines them.
#pragma once

#include "backend/gpu/kernels/common.inc"

FUNCTION DEVICE const float *column_values(CONSTANT DeviceColumns &columns, int row) {
    return columns.first + size_t(row) * size_t(columns.stride);
}

// The share of a bell curve that lies below `value`, to 1e-7: Abramowitz and Stegun's 26.2.17. Metal has no
// error function.
FUNCTION float normal_share(float value) {
    float inverse = 1.0F / fma(fabs(value), 0.2316419F, 1.0F);
    float series = fma(inverse, 1.330274429F, -1.821255978F);
    series = fma(inverse, series, 1.781477937F);
    series = fma(inverse, series, -0.356563782F);
    series = fma(inverse, series, 0.319381530F);
    float tail = series * inverse * 0.398942280F * exp(-0.5F * value * value);
    return value < 0.0F ? tail : 1.0F - tail;
}

FUNCTION float activated(CONSTANT TransformArguments &arguments, float value) {
    switch (arguments.curve) {
    case CURVE_SILU:
    case CURVE_GELU_TANH:
        return open_gate(arguments.gate, value);
    case CURVE_GELU:
        return value * normal_share(value);
    case CURVE_SIGMOID:
        return sigmoid(value);
    case CURVE_TANH:
        return fma(sigmoid(value + value), 2.0F, -1.0F);
    default:
        return value;
    }
}

struct TransformResults {
    WarpResults of[2];
};

// Grid: [row][group of columns]. A norm's group is the whole row. The width alone picks the number of
// threads.
KERNEL(transform_rows, TransformArguments, 1024, 1) {
    THREADGROUP(TransformResults, results);
    await_inputs();
    int row = place.x;
    int first = place.y * arguments.group_columns + place.thread;
    int end = min((place.y + 1) * arguments.group_columns, arguments.norm.width);
    DEVICE const float *input = column_values(arguments.input, row);
    float mean = 0.0F;
    if (arguments.centres) {
        for (int column = first; column < end; column += place.threads) {
            mean = fma(input[column], arguments.input_scale, mean);
        }
        mean = group_sum(mean, place, &results->of[0]) / float(end);
    }
    float factor = 1.0F;
    if (arguments.norm.weight) {
        float squares = 0.0F;
        for (int column = first; column < end; column += place.threads) {
            float value = fma(input[column], arguments.input_scale, -mean);
            squares = fma(value, value, squares);
        }
        factor = norm_factor(arguments.norm, group_sum(squares, place, &results->of[1]));
    }
    for (int column = first; column < end; column += place.threads) {
        float value = fma(input[column], arguments.input_scale, -mean);
        value = arguments.norm.weight ? value * factor * arguments.norm.weight[column] : value;
        value = activated(arguments, arguments.bias ? value + arguments.bias[column] : value);
        value = arguments.factor.first ? value * column_values(arguments.factor, row)[column] : value;
        value = arguments.addend.first ? value + column_values(arguments.addend, row)[column] : value;
        rows_store(arguments.output, row, arguments.output_first + column, value * arguments.output_scale);
    }
}

// Grid: [row][tile of columns], with a thread a column.
KERNEL(convolve_rows, ConvolveArguments, TILE_COLUMNS, 1) {
    await_inputs();
    int row = place.x;
    int width = arguments.width;
    int column = place.y * TILE_COLUMNS + place.thread;
    if (column >= width) {
        return;
    }
    DEVICE const float *adjustments =
        column_values(arguments.adjustments, row) + column / arguments.group_size;
    float value = (arguments.taps[column] + adjustments[0]) * row_values(arguments.input, row)[column];
    if (row > arguments.step.runs[arguments.step.rows[row].run].first_row) {
        float tap = arguments.taps[width + column] + adjustments[width / arguments.group_size];
        value = fma(tap, row_values(arguments.input, row - 1)[column], value);
    }
    rows_store(arguments.output, row, column,
               arguments.adds ? row_values(arguments.output, row)[column] + value : value);
}
