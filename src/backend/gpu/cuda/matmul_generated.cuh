// The matmul of generated rows, which is bound by reading the weights.
//
// A team of warps takes one strip, and warp w of it takes tiles w, w + team and so on. The weights go from
// memory straight to registers. A row is one column of the instruction, so its sums are the same in the
// kernels for 8, 16 and 32 rows, whatever its neighbours.
#pragma once

#include "backend/gpu/cuda/tile_decoder.cuh"
#include "backend/gpu/kernels/matmul.inc"

// What a warp asks of the cache ahead of its reads. The first request overlaps the kernels before this one.
#ifndef PREFETCH_BYTES
#define PREFETCH_BYTES 5000
#endif
#ifndef GROUPS_8
#define GROUPS_8 4
#endif
#ifndef GROUPS_16
#define GROUPS_16 3
#endif

template <int BLOCKS>
struct GeneratedMemory {
    // Padded against bank conflicts.
    float sums[GENERATED_WARPS][BLOCKS * GENERATED_BLOCK_ROWS][TILE_ROWS + 4];
};

template <int BLOCKS, typename Decoder>
FUNCTION void multiply_strip(const MatmulArguments &arguments, const DeviceMatrix &matrix, int strip_index,
                             Place place, Decoder decoder, Floats4 (&sums)[BLOCKS]) {
    constexpr int AHEAD = (PREFETCH_BYTES + Decoder::BYTES / 2) / Decoder::BYTES;
    int lane = lane_of(place);
    int team = arguments.team_warps;
    int first = warp_of(place) & (team - 1);
    const uint8_t *strip = matrix_strip(matrix, strip_index);
    for (int index = first; index < min(first + (AHEAD + 1) * team, matrix.tile_columns); index += team) {
        prefetch(strip + index * Decoder::BYTES, Decoder::BYTES, lane);
    }
    // Columns of the instruction that have no row repeat the last one, which costs no traffic.
    const DeviceRows &input = arguments.input;
    int starts[BLOCKS]; // in vectors
    UNROLL for (int block = 0; block < BLOCKS; block++) {
        int row = min((place.y * BLOCKS + block) * GENERATED_BLOCK_ROWS + lane / 4, arguments.row_count - 1);
        starts[block] = int(packed_generated_index(input.stride, row, lane % 4 * 2) / 8);
    }
    await_inputs();
    KEEP_LOOP for (int index = first; index < matrix.tile_columns; index += team) {
        decoder.load(strip + index * Decoder::BYTES, lane);
        if (index + (AHEAD + 1) * team < matrix.tile_columns) {
            prefetch(strip + (index + (AHEAD + 1) * team) * Decoder::BYTES, Decoder::BYTES, lane);
        }
        UNROLL for (int step = 0; step < TILE_STEPS; step += 2) {
            Words4 even = decoder.decode(matrix, step);
            Words4 odd = decoder.decode(matrix, step + 1);
            auto multiply = [&](const void *values) {
                UNROLL for (int block = 0; block < BLOCKS; block++) {
                    const Words4 *tile =
                        (const Words4 *)values + (starts[block] + index * (TILE_STEPS / 2) * LANES);
                    Words4 rows = tile[step / 2 * LANES];
                    multiply_bf16(sums[block], even, rows[0], rows[1]);
                    multiply_bf16(sums[block], odd, rows[2], rows[3]);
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

template <int BLOCKS>
FUNCTION float team_sum(const GeneratedMemory<BLOCKS> *memory, int first_warp, int team, int row,
                        int feature) {
    float sum = memory->sums[first_warp][row][feature];
    UNROLL for (int warp = 1; warp < GENERATED_WARPS; warp++) {
        sum += warp < team ? memory->sums[first_warp + warp][row][feature] : 0.0F;
    }
    return sum;
}

// Grid: [GENERATED_WARPS / team units][8 * BLOCKS rows]. A unit is a strip. With a gate, a team is 4 warps.
template <int BLOCKS>
FUNCTION void matmul_generated(const MatmulArguments &arguments, Place place,
                               GeneratedMemory<BLOCKS> *memory) {
    int team = arguments.team_warps;
    int first_warp = warp_of(place) & ~(team - 1);
    int unit_index = (place.x * GENERATED_WARPS + first_warp) / team;
    Unit unit = find_unit(arguments, min(unit_index, arguments.unit_count - 1));
    const DeviceMatrix &matrix = arguments.parts[unit.part].matrix;
    Floats4 sums[BLOCKS] = {};
    with_decoder(matrix,
                 [&](auto decoder) { multiply_strip(arguments, matrix, unit.index, place, decoder, sums); });

    int lane = lane_of(place);
    UNROLL for (int at = 0; at < BLOCKS * 4; at++) {
        int row = at / 4 * GENERATED_BLOCK_ROWS + lane % 4 * 2 + at % 2;
        memory->sums[warp_of(place)][row][lane / 4 + at / 2 % 2 * 8] = sums[at / 4][at % 4];
    }
    group_barrier();
    bool gated = arguments.mode == PRODUCT_GATE;
    int within = lane % TILE_ROWS;
    int feature = unit.index * TILE_ROWS + within;
    if (unit_index >= arguments.unit_count || feature >= matrix.rows || (gated && unit.part == 1)) {
        return;
    }
    int first_row = place.y * BLOCKS * GENERATED_BLOCK_ROWS;
    int count = min(BLOCKS * GENERATED_BLOCK_ROWS, arguments.row_count - first_row);
    for (int row = (place.thread - first_warp * LANES) / TILE_ROWS; row < count; row += team * 2) {
        float product = team_sum(memory, first_warp, team, row, within);
        float second = gated ? team_sum(memory, team, team, row, within) : 0.0F;
        deposit(arguments, unit.part, first_row + row, feature, product, second);
    }
}

KERNEL(matmul_8, MatmulArguments, GENERATED_WARPS *LANES, GROUPS_8) {
    THREADGROUP(GeneratedMemory<1>, memory);
    matmul_generated(arguments, place, memory);
}

KERNEL(matmul_16, MatmulArguments, GENERATED_WARPS *LANES, GROUPS_16) {
    THREADGROUP(GeneratedMemory<2>, memory);
    matmul_generated(arguments, place, memory);
}

KERNEL(matmul_32, MatmulArguments, GENERATED_WARPS *LANES, 2) {
    THREADGROUP(GeneratedMemory<4>, memory);
    matmul_generated(arguments, place, memory);
}
