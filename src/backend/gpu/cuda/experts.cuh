// The products of a mixture of experts: the matmul of generated rows, over rows that a task gathers.
//
// Generated rows share a strip among a team, so that a few experts still keep memory busy. Prompt rows give
// each warp a strip of its own, and the warps of a threadgroup then find each other's rows in the cache.
#pragma once

#include "backend/gpu/cuda/matmul_generated.cuh"

// Grid: [group of strips][task]. The warps are numbered [strip][matrix][member of the team].
template <int BLOCKS>
FUNCTION void multiply_task(const ExpertArguments &arguments, Place place) {
    await_inputs();
    DeviceTask task = arguments.tasks[place.y];
    if (task.count == 0) {
        return;
    }
    const int *pairs = arguments.order + task.first;
    int lane = lane_of(place);
    int warp = warp_of(place);
    int team = arguments.team_warps;
    int strip_warps = team * arguments.matrix_count;
    int strip_count = arguments.expert_rows / TILE_ROWS;
    int strip = place.x * (EXPERT_WARPS / strip_warps) + warp / strip_warps;
    const DeviceMatrix &matrix = arguments.matrices[warp % strip_warps / team];
    StripWalk walk = {task.expert * strip_count + min(strip, strip_count - 1), warp % team, team};
    int rows[BLOCKS];
    UNROLL for (int block = 0; block < BLOCKS; block++) {
        rows[block] =
            pairs[min(block * GENERATED_BLOCK_ROWS + lane / 4, task.count - 1)] / arguments.input_pairs;
    }
    Floats4 sums[BLOCKS] = {};
    with_decoder(matrix, [&](auto decoder) {
        multiply_strip(arguments.input, rows, matrix, walk, lane, decoder, sums);
    });
    share_sums(sums, place);
    finish_task(arguments, place, pairs, task.count, strip, (const WarpSums<BLOCKS> *)launch_memory());
}

KERNEL(experts_8, ExpertArguments, (EXPERT_WARPS * LANES), 3) {
    multiply_task<1>(arguments, place);
}

KERNEL(experts_32, ExpertArguments, (EXPERT_WARPS * LANES), 2) {
    multiply_task<4>(arguments, place);
}
