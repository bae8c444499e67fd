// The matmul of generated rows, which is bound by reading the weights.
//
// A team of warps takes one strip, and warp w of it takes tiles w, w + team and so on. The weights go from
// memory straight to registers. A row is one column of the instruction, so its sums are the same in the
// kernels for 8, 16 and 32 rows, whatever its neighbours.
#pragma once

#include "backend/gpu/cuda/tile_decoder.cuh"
#include "backend/gpu/kernels/matmul.inc"
#include "backend/gpu/kernels/rows.inc"

// The step's rows that a threadgroup multiplies.
struct RowSpan {
    int first;
    int count;
};

// The tiles of a strip that one warp of its team takes.
struct StripWalk {
    int strip;
    int first_tile;
    int team_warps;
};

// `rows` are the lane's: one for each block, at column lane / 4 of the instruction.
template <int BLOCKS, typename Decoder>
FUNCTION void multiply_strip(const DeviceRows &input, const int (&rows)[BLOCKS], const DeviceMatrix &matrix,
                             StripWalk walk, int lane, Decoder decoder, Floats4 (&sums)[BLOCKS]) {
    const uint8_t *strip = matrix_strip(matrix, walk.strip);
    int starts[BLOCKS]; // in vectors
    UNROLL for (int block = 0; block < BLOCKS; block++) {
        starts[block] = int(packed_generated_index(input.stride, rows[block], lane % 4 * 2) / 8);
    }
    KEEP_LOOP for (int index = walk.first_tile; index < matrix.tile_columns; index += walk.team_warps) {
        decoder.begin(decoder.fetch(strip + index * decoder.bytes(), lane), lane);
        if (index == walk.first_tile) {
            await_inputs();
        }
        UNROLL for (int step = 0; step < TILE_STEPS; step += 2) {
            Words4 even = decoder.decode(matrix, step);
            Words4 odd = decoder.decode(matrix, step + 1);
            auto multiply = [&](const void *values) {
                UNROLL for (int block = 0; block < BLOCKS; block++) {
                    const Words4 *tile =
                        (const Words4 *)values + (starts[block] + index * (TILE_STEPS / 2) * LANES);
                    Words4 inputs = tile[step / 2 * LANES];
                    multiply_bf16(sums[block], even, inputs[0], inputs[1]);
                    multiply_bf16(sums[block], odd, inputs[2], inputs[3]);
                }
            };
            multiply(input.data);
            if (Decoder::IS_FLOAT && input.remainders) {
                multiply(input.remainders);
            }
        }
    }
    scale_sums(sums, Decoder::CORRECTION);
}

// The second half of the input's norm, for the row that this half of the warp finishes.
FUNCTION float find_factor(const MatmulArguments &arguments, int row, int within) {
    constexpr int IN_FLIGHT = 6;
    const Floats4 *squares = (const Floats4 *)(arguments.squares + row * arguments.input.stride / TILE_ROWS);
    int strips = (arguments.norm.width + TILE_ROWS - 1) / TILE_ROWS;
    float sum = 0.0F;
    KEEP_LOOP for (int first = within * 4; first < strips; first += IN_FLIGHT * 64) {
        Floats4 loaded[IN_FLIGHT];
        UNROLL for (int at = 0; at < IN_FLIGHT; at++) {
            loaded[at] = squares[min(first + at * 64, strips - 1) / 4];
        }
        UNROLL for (int at = 0; at < IN_FLIGHT * 4; at++) {
            sum += first + at / 4 * 64 + at % 4 < strips ? loaded[at / 4][at % 4] : 0.0F;
        }
    }
    return norm_factor(arguments.norm, lanes_sum(sum, TILE_ROWS));
}

// In the launch's memory.
template <int BLOCKS>
struct WarpSums {
    float of[BLOCKS * GENERATED_BLOCK_ROWS][GENERATED_SUMS_STRIDE];
};

template <int BLOCKS>
FUNCTION void share_sums(const Floats4 (&sums)[BLOCKS], Place place) {
    WarpSums<BLOCKS> *own = (WarpSums<BLOCKS> *)launch_memory() + warp_of(place);
    int lane = lane_of(place);
    UNROLL for (int at = 0; at < BLOCKS * 4; at++) {
        int row = at / 4 * GENERATED_BLOCK_ROWS + lane % 4 * 2 + at % 2;
        own->of[row][lane / 4 + at / 2 % 2 * 8] = sums[at / 4][at % 4];
    }
}

template <int BLOCKS>
FUNCTION float team_sum(const WarpSums<BLOCKS> *warps, int team, int row, int within) {
    float sum = warps[0].of[row][within];
    UNROLL for (int warp = 1; warp < GENERATED_MAX_WARPS; warp++) {
        sum += warp < team ? warps[warp].of[row][within] : 0.0F;
    }
    return sum;
}

// Each half of a warp finishes a row. What its first row needs is fetched while the team catches up.
template <int BLOCKS>
FUNCTION void finish_rows(const MatmulArguments &arguments, Place place, RowSpan span, int part, int feature,
                          float weight) {
    const WarpSums<BLOCKS> *warps = (const WarpSums<BLOCKS> *)launch_memory();
    int team = arguments.team_warps;
    int warp = warp_of(place);
    int within = place.thread % TILE_ROWS;
    KEEP_LOOP for (int pair = warp; pair == warp || pair * 2 < span.count; pair += place.threads / LANES) {
        int wanted = pair * 2 + lane_of(place) / TILE_ROWS;
        int row = min(wanted, span.count - 1);
        bool has_output = wanted == row && feature < arguments.parts[part].matrix.rows;
        bool is_normed = arguments.norm.weight && pair * 2 < span.count;
        float before = has_output ? value_before(arguments, part, span.first + row, feature) : 0.0F;
        float factor = is_normed ? find_factor(arguments, span.first + row, within) : 1.0F;
        if (pair == warp) {
            group_barrier();
        }
        float value = 0.0F;
        if (has_output) {
            float product = team_sum(warps, team, row, within) * factor;
            float second =
                arguments.mode == PRODUCT_GATE ? team_sum(warps + team, team, row, within) * factor : 0.0F;
            value = before + finish_product(arguments, part, feature, product, second);
            rows_store(arguments.parts[part].output, span.first + row, feature, value);
        }
        if (arguments.weighing.operand.data) {
            weigh(arguments.weighing, wanted == row ? span.first + row : -1, feature, value, weight);
        }
    }
}

// Grid: [strip][8 * BLOCKS rows]. A unit is a strip. With a gate, a threadgroup has a team for each part.
template <int BLOCKS>
FUNCTION void matmul_generated(const MatmulArguments &arguments, Place place) {
    int team = arguments.team_warps;
    int lane = lane_of(place);
    int warp = warp_of(place);
    bool gated = arguments.mode == PRODUCT_GATE;
    int own_team = warp >= team;
    Unit unit = find_unit(arguments, gated ? place.x * 2 + own_team : place.x);
    const DeviceMatrix &matrix = arguments.parts[unit.part].matrix;
    RowSpan span = {place.y * BLOCKS * GENERATED_BLOCK_ROWS, 0};
    span.count = min(BLOCKS * GENERATED_BLOCK_ROWS, arguments.row_count - span.first);
    int feature = unit.index * TILE_ROWS + lane % TILE_ROWS;
    float weight = weighing_weight(arguments.weighing, feature);
    // Columns of the instruction that have no row repeat the last one, which costs no traffic.
    int rows[BLOCKS];
    UNROLL for (int block = 0; block < BLOCKS; block++) {
        rows[block] = span.first + min(block * GENERATED_BLOCK_ROWS + lane / 4, span.count - 1);
    }
    StripWalk walk = {unit.index, warp - own_team * team, team};
    Floats4 sums[BLOCKS] = {};
    // The kernel for 16 rows has no register to spare: with more decoders, it would spill in the loops of
    // all.
    with_decoder<BLOCKS == 2>(matrix, [&](auto decoder) {
        multiply_strip(arguments.input, rows, matrix, walk, lane, decoder, sums);
    });
    await_inputs(); // for a warp that had no tile
    share_sums(sums, place);
    finish_rows<BLOCKS>(arguments, place, span, gated ? 0 : unit.part, feature, weight);
}

KERNEL(matmul_8, MatmulArguments, (GENERATED_MAX_WARPS * LANES), 3) {
    matmul_generated<1>(arguments, place);
}

KERNEL(matmul_16, MatmulArguments, (GENERATED_MAX_WARPS * LANES), 3) {
    matmul_generated<2>(arguments, place);
}

KERNEL(matmul_32, MatmulArguments, (GENERATED_MAX_WARPS * LANES), 2) {
    matmul_generated<4>(arguments, place);
}
