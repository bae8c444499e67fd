// The one core of Metal's matmuls: a warp multiplies tiles of a strip by blocks of 8 rows.
//
// Weights go from memory straight to registers, and nothing is staged. The operands are f32, which every
// Apple GPU multiplies at the rate of f16. A row is one column of the instruction, so its sums do not depend
// on its neighbours.
#pragma once

#include "backend/gpu/kernels/teams.inc"
#include "backend/gpu/metal/decoder.inc"

// The kinds of tile that a pipeline is for, and then -1.
constant int FIRST_KIND [[function_constant(0)]];
constant int SECOND_KIND [[function_constant(1)]];
constant int THIRD_KIND [[function_constant(2)]];
constant int FOURTH_KIND [[function_constant(3)]];
constant int STRIP_TILES [[function_constant(4)]];

// Entry [block][half] of the sums is for the block's rows 2 * matrix_pair and the next, and for the strip's
// row 8 * half + matrix_row.
template <int BLOCKS>
struct Products {
    int starts[BLOCKS][2]; // of those two rows of the input, in words
    int row_count;         // blocks past it are left out
    Floats2 sums[BLOCKS][2];
};

// The word that holds an even column and the next, from the start of a packed row.
FUNCTION int column_word(bool is_prompt, int column) {
    return int(is_prompt ? packed_prompt_index(0, 0, column) : packed_generated_index(0, 0, column)) / 2;
}

FUNCTION Floats4 load_quad(DEVICE const uint32_t *words, int spacing) {
    if (spacing == 1) {
        Words2 both = *(DEVICE const Words2 *)words;
        return bf16_quad(both[0], both[1]);
    }
    return bf16_quad(words[0], words[spacing]);
}

// The inputs that meet one quad of weights: two pairs, `spacing` words apart.
FUNCTION Floats4 input_quad(CONSTANT DeviceRows &input, int kind, int start, int spacing) {
    Floats4 values = load_quad((DEVICE const uint32_t *)input.data + start, spacing);
    if (tile_is_float(kind) && input.remainders) {
        Floats4 remainders = load_quad((DEVICE const uint32_t *)input.remainders + start, spacing);
        UNROLL for (int at = 0; at < 4; at++) {
            values[at] += remainders[at];
        }
    }
    return values;
}

// `weights` are [half][quad]. An instruction takes one member of both quads from each lane, so that a lane of
// the right operand needs the inputs of one whole quad.
template <int BLOCKS>
FUNCTION void multiply_slab(CONSTANT DeviceRows &input, int kind, THREAD const Floats4 *weights, int start,
                            int spacing, THREAD Products<BLOCKS> &products) {
    UNROLL for (int block = 0; block < BLOCKS; block++) {
        if (block == 0 || block * 8 < products.row_count) {
            Floats4 even = input_quad(input, kind, start + products.starts[block][0], spacing);
            Floats4 odd = input_quad(input, kind, start + products.starts[block][1], spacing);
            UNROLL for (int at = 0; at < 8; at++) {
                int member = at / 2;
                int half_index = at % 2;
                Floats2 left = {weights[half_index * 2][member], weights[half_index * 2 + 1][member]};
                Floats2 right = {even[member], odd[member]};
                products.sums[block][half_index] =
                    multiply_add(left, right, products.sums[block][half_index]);
            }
        }
    }
}

// A quarter's codes are asked for while the one before is multiplied.
template <int BLOCKS>
FUNCTION void multiply_kind(CONSTANT DeviceRows &input, bool is_prompt, CONSTANT DeviceMatrix &matrix,
                            int kind, THREAD const StripWalk &walk, int lane,
                            THREAD Products<BLOCKS> &products) {
    int dealt_lane = matrix_row(lane) * 4 + matrix_pair(lane);
    int own_start = column_word(is_prompt, slab_column(kind, matrix_row(lane) / 2, matrix_row(lane) % 2, 0));
    int spacing = column_word(is_prompt, slab_column(kind, 0, 0, 1));
    DEVICE const uint8_t *strip = matrix_strip(matrix, walk.strip);
    DEVICE const uint8_t *tile = strip + walk.first_tile * tile_bytes(kind);
    Words4 first = load_codes(kind, tile, dealt_lane, 0, 0);
    Words4 second = load_codes(kind, tile, dealt_lane, 0, 1);
    KEEP_LOOP for (int turn = walk.first_tile * 4; turn < STRIP_TILES * 4;) {
        int quarter = turn & 3;
        int next = quarter < 3 ? turn + 1 : turn - 3 + walk.team_warps * 4;
        DEVICE const uint8_t *next_tile =
            next < STRIP_TILES * 4 ? strip + (next >> 2) * tile_bytes(kind) : tile;
        Words4 next_first = load_codes(kind, next_tile, dealt_lane, next & 3, 0);
        Words4 next_second = load_codes(kind, next_tile, dealt_lane, next & 3, 1);
        UNROLL for (int slab = 0; slab < 2; slab++) {
            Floats4 weights[4];
            UNROLL for (int at = 0; at < 4; at++) {
                weights[at] = decode_quad(matrix, kind, tile, dealt_lane, quarter, slab * 2 + at % 2, at / 2,
                                          first, second);
            }
            int start = (turn * 2 + slab) * column_word(is_prompt, SLAB_COLUMNS) + own_start;
            multiply_slab(input, kind, weights, start, spacing, products);
        }
        turn = next;
        tile = next_tile;
        first = next_first;
        second = next_second;
    }
}

template <int BLOCKS>
FUNCTION void multiply_strip(CONSTANT DeviceRows &input, bool is_prompt, CONSTANT DeviceMatrix &matrix,
                             THREAD const StripWalk &walk, int lane, THREAD Products<BLOCKS> &products) {
    if (walk.first_tile >= STRIP_TILES) {
        return;
    }
    if (SECOND_KIND < 0 || matrix.kind == FIRST_KIND) {
        multiply_kind(input, is_prompt, matrix, FIRST_KIND, walk, lane, products);
    } else if (THIRD_KIND < 0 || matrix.kind == SECOND_KIND) {
        multiply_kind(input, is_prompt, matrix, SECOND_KIND, walk, lane, products);
    } else if (FOURTH_KIND < 0 || matrix.kind == THIRD_KIND) {
        multiply_kind(input, is_prompt, matrix, THIRD_KIND, walk, lane, products);
    } else {
        multiply_kind(input, is_prompt, matrix, FOURTH_KIND, walk, lane, products);
    }
}

// The row that a lane's entry `at` is for, counting [block][member], or [block][half][member] with
// `halves` 2.
FUNCTION int entry_row(int lane, int at, int halves) {
    return at / (2 * halves) * 8 + matrix_pair(lane) * 2 + at % 2;
}

FUNCTION int entry_feature(int lane, int at) {
    return at / 2 % 2 * 8 + matrix_row(lane);
}
