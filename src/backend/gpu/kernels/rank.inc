// The rank op. Each chunk of logits is known by its largest, and only the chunk that wins a round is read
// again.
#pragma once

#include "backend/gpu/kernels/common.inc"

// Only what lies past the vocabulary is -infinity.
FUNCTION float ranked_logit(CONSTANT RankArguments &arguments, int output, int token) {
    if (token >= arguments.vocabulary) {
        return -INFINITY;
    }
    return fmax(row_values(arguments.logits, output)[token], -0x1.fffffep127F);
}

// Grid: [RANK_WARPS chunks][output], with a warp a chunk.
KERNEL(rank_chunks, RankArguments, (RANK_WARPS * LANES), 1) {
    await_inputs();
    int chunk = place.x * RANK_WARPS + warp_of(place);
    float largest = -INFINITY;
    UNROLL for (int at = 0; at < SAMPLE_CHUNK; at += LANES) {
        largest = fmax(largest, ranked_logit(arguments, place.y, chunk * SAMPLE_CHUNK + at + lane_of(place)));
    }
    largest = lanes_max(largest, LANES);
    if (lane_of(place) == 0 && chunk < arguments.chunk_count) {
        arguments.maxima[place.y * arguments.chunk_count + chunk] = largest;
    }
}

// The lowest thread for which `holds` is true.
FUNCTION int first_thread(bool holds, Place place, SHARED WarpResults *results) {
    return int(-group_max(float(holds ? -place.thread : -place.threads), place, results));
}

struct RankResults {
    WarpResults of[4];
};

// Grid: [output]. Thread n keeps the largest logit that is left in chunk n.
KERNEL(rank_best, RankArguments, SAMPLE_CHUNK, 1) {
    THREADGROUP(RankResults, results);
    await_inputs();
    DEVICE float *best = row_values(arguments.best, place.x);
    bool has_chunk = place.thread < arguments.chunk_count;
    float kept = has_chunk ? arguments.maxima[place.x * arguments.chunk_count + place.thread] : -INFINITY;
    float last = INFINITY;
    int last_token = -1;
    for (int round = 0; round < arguments.count; round++) {
        float top = group_max(kept, place, &results->of[0]);
        int chunk = first_thread(kept == top, place, &results->of[1]);
        int token = chunk * SAMPLE_CHUNK + place.thread;
        float logit = ranked_logit(arguments, place.x, token);
        bool is_left = logit < last || (logit == last && token > last_token);
        int winner = first_thread(is_left && logit == top, place, &results->of[2]);
        float rest = group_max(is_left && place.thread != winner ? logit : -INFINITY, place, &results->of[3]);
        kept = place.thread == chunk ? rest : kept;
        last = top;
        last_token = chunk * SAMPLE_CHUNK + winner;
        if (place.thread == 0) {
            best[round] = top;
            best[arguments.count + round] = float(last_token);
        }
    }
}
