// Attention around the matrix cores: filling the pages before, merging the splits after, and an exact twin.
#pragma once

#include "backend/gpu/kernels/common.inc"

enum {
    LANE_DIMENSIONS = 256 / LANES
};

// The tokens of its sequence that a row sees, both included.
struct Sight {
    int first;
    int last;
};

FUNCTION Sight sight_of(CONSTANT AttentionArguments &arguments, DEVICE const DeviceRun *run, int row) {
    int own = run->history + row - run->first_row;
    int ahead = run->both_ways ? run->first_row + run->row_count - 1 - row : 0;
    int reach = arguments.window > 0 ? arguments.window - 1 : own + ahead;
    return {max(0, own - reach), own + min(ahead, reach)};
}

FUNCTION DEVICE const DeviceRun *run_of(CONSTANT DeviceStep &step, int row) {
    return step.runs + step.rows[row].run;
}

// Where the sheet of keys that holds a token starts. The values follow it.
FUNCTION size_t sheet_of(CONSTANT AttentionArguments &arguments, DEVICE const DeviceRun *run, int token,
                         int kv_head) {
    int page = arguments.step.lists[run->pages + token / CACHE_PAGE_TOKENS];
    return sheet_start(arguments.kv_heads, arguments.head_stride, page, kv_head);
}

FUNCTION size_t query_start(CONSTANT AttentionArguments &arguments, int row, int head) {
    return size_t(row * arguments.heads + head) * size_t(arguments.head_stride);
}

FUNCTION DEVICE float *partial_of(CONSTANT AttentionArguments &arguments, int row, int head, int split) {
    size_t index = size_t((row * arguments.heads + head) * ATTENTION_SPLITS + split);
    return arguments.partials + index * size_t(arguments.head_stride + ATTENTION_PARTIAL_EXTRA);
}

// A hidden token's value is multiplied by zero, so whatever is stored must be finite.
FUNCTION void cache_store(CONSTANT AttentionArguments &arguments, DEVICE void *data, size_t index,
                          float value) {
    if (arguments.exact) {
        ((DEVICE float *)data)[index] = value;
    } else {
        ((DEVICE uint16_t *)data)[index] = f16_from_float(fmin(fmax(value, -65504.0F), 65504.0F));
    }
}

FUNCTION float output_gate(CONSTANT AttentionArguments &arguments, int row, int head, int dimension) {
    if (!arguments.gated) {
        return 1.0F;
    }
    return sigmoid(row_values(arguments.query, row)[(head * 2 + 1) * arguments.head_size + dimension]);
}

// How one dimension of a head is normed and turned: value * own + (its partner's value) * crossed.
struct Mixture {
    int partner;
    float own;
    float crossed;
};

FUNCTION Mixture find_mixture(CONSTANT AttentionArguments &arguments, CONSTANT DeviceNorm &norm, int row,
                              int dimension) {
    float weight = norm.weight ? norm.weight[dimension] : 1.0F;
    if (dimension >= 2 * arguments.pairs) {
        return {dimension, weight, 0.0F};
    }
    bool is_second = dimension >= arguments.pairs;
    int pair = is_second ? dimension - arguments.pairs : dimension;
    int partner = is_second ? pair : pair + arguments.pairs;
    float partner_weight = norm.weight ? norm.weight[partner] : 1.0F;
    int position = arguments.step.rows[row].position[int(arguments.axes[pair])];
    Turn turn = turn_by(arguments.frequencies[pair] * float(position));
    float sine = is_second ? turn.sine : -turn.sine;
    return {partner, weight * turn.cosine * arguments.magnitude, partner_weight * sine * arguments.magnitude};
}

// Grid: [row][query heads, then kv heads], with a thread for each of head_stride dimensions.
KERNEL(attention_prepare, AttentionArguments, 256, 1) {
    THREADGROUP(WarpResults, results);
    int row = place.x;
    int size = arguments.head_size;
    int kv_head = place.y - arguments.heads;
    bool is_query = kv_head < 0;
    DEVICE const DeviceRun *run = run_of(arguments.step, row);
    int token = run->history + row - run->first_row;
    size_t index = is_query
                       ? query_start(arguments, row, place.y) + size_t(place.thread)
                       : sheet_of(arguments, run, token, kv_head) + size_t(sheet_index(token, place.thread));
    CONSTANT DeviceNorm &norm = is_query ? arguments.query_norm : arguments.key_norm;
    Mixture mixture = find_mixture(arguments, norm, row, place.thread);
    await_inputs();
    DEVICE const float *head = is_query
                                   ? row_values(arguments.query, row) + place.y * size * (1 + arguments.gated)
                                   : row_values(arguments.key, row) + kv_head * size;
    bool exists = place.thread < size;
    float own = exists ? head[place.thread] : 0.0F;
    float partner = exists ? head[mixture.partner] : 0.0F;
    float value =
        exists && !is_query ? row_values(arguments.value, row)[kv_head * size + place.thread] : 0.0F;
    float factor = norm.weight ? norm_factor(norm, group_sum(own * own, place, results)) : 1.0F;
    cache_store(arguments, is_query ? arguments.queries : arguments.pages, index,
                fma(own, mixture.own, partner * mixture.crossed) * factor);
    if (!is_query) {
        cache_store(arguments, arguments.pages, index + size_t(CACHE_PAGE_TOKENS * arguments.head_stride),
                    value);
    }
}

// Grid: [row][head], of one warp. Everything is f32.
KERNEL(attention_plain, AttentionArguments, LANES, 1) {
    await_inputs();
    int row = place.x;
    int head = place.y;
    DEVICE const DeviceRun *run = run_of(arguments.step, row);
    DEVICE const float *query = (DEVICE const float *)arguments.queries + query_start(arguments, row, head);
    Sight sight = sight_of(arguments, run, row);
    int count = arguments.head_size / LANES;
    float sums[LANE_DIMENSIONS] = {};
    float largest = -INFINITY;
    float total = 0.0F;
    for (int token = sight.first; token <= sight.last; token++) {
        size_t sheet = sheet_of(arguments, run, token, head / (arguments.heads / arguments.kv_heads));
        DEVICE const float *keys = (DEVICE const float *)arguments.pages + sheet;
        DEVICE const float *values = keys + CACHE_PAGE_TOKENS * arguments.head_stride;
        float score = 0.0F;
        for (int dimension = place.thread; dimension < arguments.head_size; dimension += LANES) {
            score = fma(query[dimension], keys[sheet_index(token, dimension)], score);
        }
        score = lanes_sum(score, LANES) * arguments.scale;
        float fade = exp(fmin(largest - score, 0.0F));
        largest = fmax(largest, score);
        float weight = exp(score - largest);
        total = fma(total, fade, weight);
        for (int at = 0; at < count; at++) {
            sums[at] = fma(weight, values[sheet_index(token, at * LANES + place.thread)], sums[at] * fade);
        }
    }
    for (int at = 0; at < count; at++) {
        int dimension = at * LANES + place.thread;
        float value = sums[at] / total * output_gate(arguments, row, head, dimension);
        rows_store(arguments.output, row, head * arguments.head_size + dimension, value);
    }
}

struct MergeMemory {
    float sums[MERGE_WARPS][LANES];
    float totals[MERGE_WARPS];
};

// Grid: [generated row][head][32 dimensions]. The splits are taken in the order of the row's own pages.
KERNEL(attention_merge, AttentionArguments, MERGE_WARPS *LANES, 1) {
    THREADGROUP(MergeMemory, memory);
    int row = place.x;
    int head = place.y;
    int lane = lane_of(place);
    int dimension = place.z * LANES + lane;
    Sight sight = sight_of(arguments, run_of(arguments.step, row), row);
    int first = sight.first / CACHE_PAGE_TOKENS;
    int count = min(sight.last / CACHE_PAGE_TOKENS - first + 1, int(ATTENTION_SPLITS));
    await_inputs();
    float gate = output_gate(arguments, row, head, dimension);
    float largest = -INFINITY;
    UNROLL for (int at = lane; at < ATTENTION_SPLITS; at += LANES) {
        int split = (first + min(at, count - 1)) % ATTENTION_SPLITS;
        largest = fmax(largest, partial_of(arguments, row, head, split)[arguments.head_stride]);
    }
    largest = lanes_max(largest, LANES);
    float sum = 0.0F;
    float total = 0.0F;
    UNROLL for (int turn = 0; turn < ATTENTION_SPLITS / MERGE_WARPS; turn++) {
        int at = turn * MERGE_WARPS + warp_of(place);
        DEVICE const float *partial =
            partial_of(arguments, row, head, (first + min(at, count - 1)) % ATTENTION_SPLITS);
        float weight = exp2(partial[arguments.head_stride] - largest) * (at < count ? 1.0F : 0.0F);
        sum = fma(weight, partial[dimension], sum);
        total = fma(weight, partial[arguments.head_stride + 1], total);
    }
    memory->sums[warp_of(place)][lane] = sum;
    if (lane == 0) {
        memory->totals[warp_of(place)] = total;
    }
    group_barrier();
    if (warp_of(place) == 0) {
        UNROLL for (int warp = 1; warp < MERGE_WARPS; warp++) {
            sum += memory->sums[warp][lane];
            total += memory->totals[warp];
        }
        rows_store(arguments.output, row, head * arguments.head_size + dimension, sum / total * gate);
    }
}
