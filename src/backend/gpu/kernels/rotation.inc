// The rotation of a matrix's inputs, as backend/ops.h defines it.
#pragma once

#include "backend/gpu/kernels/common.inc"

struct RotateMemory {
    float values[ROTATE_MOST_COLUMNS];
    WarpResults squares;
};

FUNCTION float rows_load(CONSTANT DeviceRows &rows, int row, int column) {
    if (!rows.is_packed) {
        return row_values(rows, row)[column];
    }
    size_t index = packed_index(rows, row, column);
    float value = float_from_bits(uint32_t(((DEVICE const uint16_t *)rows.data)[index]) << 16);
    return rows.remainders ? value + float_from_bits(uint32_t(rows.remainders[index]) << 16) : value;
}

// What enters the transform at a column, but for the norm's factor.
FUNCTION float value_to_rotate(CONSTANT RotateArguments &arguments, int row, int column) {
    int source = column;
    if (arguments.key_heads > 0) {
        int share = arguments.norm.width / arguments.head_size / arguments.key_heads;
        int head = column / arguments.head_size;
        source += (head % share * arguments.key_heads + head / share - head) * arguments.head_size;
    }
    float value = rows_load(arguments.input, row, source);
    value *= arguments.norm.weight ? arguments.norm.weight[source] : 1.0F;
    return arguments.table_rows ? value : value * arguments.signs[column];
}

FUNCTION float rotated_scale(CONSTANT RotateArguments &arguments, int row, Place place,
                             SHARED WarpResults *squares) {
    float scale = rsqrt(float(arguments.block_size));
    if (!arguments.norm.weight) {
        return scale;
    }
    float sum = 0.0F;
    for (int column = place.thread; column < arguments.norm.width; column += ROTATE_THREADS) {
        float value = row_values(arguments.input, row)[column];
        sum = fma(value, value, sum);
    }
    return scale * norm_factor(arguments.norm, group_sum(sum, place, squares));
}

// Grid: [output row][group of columns]. A group is one block, or as many as fill the threads. The first five
// rounds of the transform stay within a warp.
KERNEL(rotate_rows, RotateArguments, ROTATE_THREADS, 1) {
    THREADGROUP(RotateMemory, memory);
    await_inputs();
    int row = arguments.sources ? arguments.sources[place.x] : place.x;
    if (arguments.table_rows && arguments.table_rows[row].token < 0) {
        return;
    }
    int count = max(arguments.block_size, int(ROTATE_THREADS));
    int first = place.y * count;
    for (int at = place.thread; at < count; at += ROTATE_THREADS) {
        float value = first + at < arguments.norm.width ? value_to_rotate(arguments, row, first + at) : 0.0F;
        UNROLL for (int distance = 1; distance < LANES; distance *= 2) {
            value = shuffle_xor(value, distance) + (at & distance ? -value : value);
        }
        memory->values[at] = value;
    }
    float scale = rotated_scale(arguments, row, place, &memory->squares);
    for (int distance = LANES; distance < arguments.block_size; distance *= 2) {
        group_barrier();
        for (int pair = place.thread; pair < count / 2; pair += ROTATE_THREADS) {
            int at = 2 * pair - (pair & (distance - 1));
            float other = memory->values[at + distance];
            memory->values[at + distance] = memory->values[at] - other;
            memory->values[at] += other;
        }
    }
    group_barrier();
    for (int at = place.thread; at < count; at += ROTATE_THREADS) {
        float sign = arguments.table_rows ? arguments.signs[first + at] : 1.0F;
        rows_store(arguments.output, place.x, first + at, memory->values[at] * scale * sign);
    }
}
