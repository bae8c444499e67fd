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

enum {
    NORMALIZE_LOADS = 5 // that a thread keeps in flight
};

// Past `count`, zeros.
FUNCTION void load_spaced(DEVICE const Floats4 *input, int first, int spacing, int count,
                          THREAD Floats4 *values) {
    UNROLL for (int at = 0; at < NORMALIZE_LOADS; at++) {
        Floats4 zeros = {};
        values[at] = first + at * spacing < count ? input[first + at * spacing] : zeros;
    }
}

FUNCTION Floats4 normed(Floats4 values, float factor, Floats4 weights) {
    UNROLL for (int at = 0; at < 4; at++) {
        values[at] = values[at] * factor * weights[at];
    }
    return values;
}

struct NormalizeMemory {
    float squares[LANES][NORMALIZE_ROWS]; // by warp
};

// Grid: [8 output rows], each of which has four lanes of every warp: a packed block is then written in whole
// lines. The number of threads fixes the order of the sum, and follows from the width alone.
KERNEL(normalize_rows, NormalizeArguments, 1024, 1) {
    THREADGROUP(NormalizeMemory, memory);
    await_inputs();
    int own = lane_of(place) / 4;
    int row = arguments.first_row + min(place.x * NORMALIZE_ROWS + own, arguments.row_count - 1);
    int source = arguments.sources ? arguments.sources[row] : row;
    DEVICE const Floats4 *input = (DEVICE const Floats4 *)row_values(arguments.input, source);
    DEVICE const Floats4 *weights = (DEVICE const Floats4 *)arguments.norm.weight;
    int first = warp_of(place) * 4 + place.thread % 4;
    int count = arguments.input.stride / 4;
    int spacing = place.threads / NORMALIZE_ROWS;
    Floats4 values[NORMALIZE_LOADS];
    float sum = 0.0F;
    for (int index = first; index < count && weights; index += NORMALIZE_LOADS * spacing) {
        load_spaced(input, index, spacing, count, values);
        UNROLL for (int at = 0; at < NORMALIZE_LOADS * 4; at++) {
            sum = fma(values[at / 4][at % 4], values[at / 4][at % 4], sum);
        }
    }
    sum = lanes_sum(sum, 4);
    if (place.thread % 4 == 0) {
        memory->squares[warp_of(place)][own] = sum;
    }
    group_barrier();
    sum = 0.0F;
    for (int warp = 0; warp < place.threads / LANES; warp++) {
        sum += memory->squares[warp][own];
    }
    float factor = norm_factor(arguments.norm, sum);
    if (place.x * NORMALIZE_ROWS + own >= arguments.row_count) {
        return;
    }
    for (int index = first; index < count; index += NORMALIZE_LOADS * spacing) {
        load_spaced(input, index, spacing, count, values);
        UNROLL for (int at = 0; at < NORMALIZE_LOADS; at++) {
            int own_index = index + at * spacing;
            if (own_index < count) {
                store_four(arguments.output, row, own_index * 4,
                           weights ? normed(values[at], factor, weights[own_index]) : values[at]);
            }
        }
    }
}

// A whole warp calls this, each half with a strip of one row. A half that has none gives a row of -1.
FUNCTION void weigh(CONSTANT Weighing &weighing, int row, int column, float value, float weight) {
    float squares = lanes_sum(value * value, TILE_ROWS);
    if (row < 0) {
        return;
    }
    store_packed(weighing.operand, packed_generated_index(weighing.operand.stride, row, column),
                 value * weight);
    if (column % TILE_ROWS == 0) {
        weighing.squares[(row * weighing.operand.stride + column) / TILE_ROWS] = squares;
    }
}

FUNCTION float weighing_weight(CONSTANT Weighing &weighing, int column) {
    return weighing.norm.weight ? weighing.norm.weight[column] : 1.0F;
}

// Grid: [output row][256 columns]. It gives the same bits as a matmul that weighs its own output.
KERNEL(weigh_rows, WeighArguments, WEIGH_THREADS, 1) {
    int column = place.y * WEIGH_THREADS + place.thread;
    int source = arguments.sources ? arguments.sources[place.x] : place.x;
    float weight = weighing_weight(arguments.weighing, column);
    await_inputs();
    weigh(arguments.weighing, place.x, column, row_values(arguments.input, source)[column], weight);
}
