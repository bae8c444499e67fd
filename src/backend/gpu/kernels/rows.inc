// Kernels that fill rows: from an embedding table, or from other rows through a norm.
#pragma once

#include "backend/gpu/kernels/weights.inc"

// Grid: [row][tile of columns], with a thread a column. The host has written the rows that have no token.
KERNEL(embed, EmbedArguments, TILE_COLUMNS, 1) {
    await_inputs();
    int token = arguments.step.rows[place.x].token;
    int column = place.y * TILE_COLUMNS + place.thread;
    if (token >= 0) {
        row_values(arguments.output, place.x)[column] = matrix_weight(arguments.table, token, column);
    }
}

FUNCTION void store_four(CONSTANT DeviceRows &rows, int row, int column, Floats4 values) {
    if (!rows.is_packed) {
        *(DEVICE Floats4 *)(row_values(rows, row) + column) = values;
        return;
    }
    store_packed_pair(rows, packed_index(rows, row, column), values[0], values[1]);
    store_packed_pair(rows, packed_index(rows, row, column + 2), values[2], values[3]);
}

// Grid: [output row]. The number of threads fixes the order of the sum, and follows from the width alone.
KERNEL(normalize_rows, NormalizeArguments, 1024, 1) {
    THREADGROUP(WarpResults, results);
    CONSTANT DeviceNorm &norm = arguments.norm;
    int count = arguments.input.stride / 4;
    DEVICE const Floats4 *weights = (DEVICE const Floats4 *)norm.weight;
    if (weights && place.x == 0 && warp_of(place) == 0) {
        prefetch(weights, count * int(sizeof(Floats4)), lane_of(place));
    }
    await_inputs();
    int source = arguments.sources ? arguments.sources[place.x] : place.x;
    DEVICE const Floats4 *input = (DEVICE const Floats4 *)row_values(arguments.input, source);
    float factor = 1.0F;
    if (weights) {
        float sum = 0.0F;
        for (int index = place.thread; index < count; index += place.threads) {
            Floats4 values = input[index];
            UNROLL for (int at = 0; at < 4; at++) {
                sum = fma(values[at], values[at], sum);
            }
        }
        factor = norm_factor(norm, group_sum(sum, place, results));
    }
    for (int index = place.thread; index < count; index += place.threads) {
        Floats4 values = input[index];
        if (weights) {
            Floats4 weight = weights[index];
            UNROLL for (int at = 0; at < 4; at++) {
                values[at] = values[at] * factor * weight[at];
            }
        }
        store_four(arguments.output, place.x, index * 4, values);
    }
}
