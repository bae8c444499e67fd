// Sampling without sorting. The first kernel applies penalties and masks, and finds each chunk's largest
// score. The second finds the cut-offs digit by digit, reading only the chunks that reach above them.
// Its sums are of integers, so their order does not matter.
#pragma once

#include "backend/gpu/kernels/common.inc"

FUNCTION DEVICE float *chunk_scores(CONSTANT SampleArguments &arguments, int output, int chunk) {
    return arguments.scores + size_t(output * arguments.chunk_count + chunk) * SAMPLE_CHUNK;
}

struct ScoreMemory {
    float scores[SAMPLE_CHUNK];
    WarpResults results;
};

// Grid: [chunk][output]. A token that is out gets -infinity.
KERNEL(sample_score, SampleArguments, SCORE_THREADS, 1) {
    THREADGROUP(ScoreMemory, memory);
    DEVICE const DeviceSampling &sampling = arguments.step.samplings[place.y];
    await_inputs();
    int first = place.x * SAMPLE_CHUNK;
    DEVICE const float *logits = row_values(arguments.logits, place.y) + first;
    UNROLL for (int at = place.thread; at < SAMPLE_CHUNK; at += SCORE_THREADS) {
        memory->scores[at] = first + at < arguments.vocabulary ? logits[at] : -INFINITY;
    }
    group_barrier();
    DEVICE const DeviceChange *changes =
        (DEVICE const DeviceChange *)(arguments.step.lists + sampling.changes);
    for (int index = place.thread; index < sampling.change_count; index += SCORE_THREADS) {
        int at = changes[index].token - first;
        if (at >= 0 && at < SAMPLE_CHUNK) {
            float logit = memory->scores[at];
            float repetition = changes[index].repetition;
            memory->scores[at] =
                (logit > 0.0F ? logit / repetition : logit * repetition) + changes[index].bias;
        }
    }
    group_barrier();
    DEVICE const uint32_t *mask =
        arguments.masks + (place.y * arguments.chunk_count + place.x) * (SAMPLE_CHUNK / 32);
    float largest = -INFINITY;
    UNROLL for (int at = place.thread; at < SAMPLE_CHUNK; at += SCORE_THREADS) {
        bool is_allowed = !sampling.is_masked || (mask[at / 32] >> at % 32 & 1) != 0;
        // Adding zero turns -0 into 0, which must tie; fmax drops a NaN.
        float score = is_allowed ? fmax(memory->scores[at] + 0.0F, -INFINITY) : -INFINITY;
        chunk_scores(arguments, place.y, place.x)[at] = score;
        largest = fmax(largest, score);
    }
    largest = group_max(largest, place, &memory->results);
    if (place.thread == 0) {
        arguments.maxima[place.y * arguments.chunk_count + place.x] = largest;
    }
}

enum {
    DIGITS = 256,
    DIGIT_BLOCK = 16,
    CHUNK_BATCH = 8, // loads that a thread keeps in flight
};

struct DrawMemory {
    float maxima[SAMPLE_MAX_CHUNKS];
    int live[SAMPLE_MAX_CHUNKS]; // the chunks that may still hold a survivor, in any order
    uint32_t live_count;
    uint32_t low[DIGITS]; // a histogram of 64-bit sums, in halves
    uint32_t high[DIGITS];
    uint64_t blocks[DIGITS / DIGIT_BLOCK];
    uint64_t wanted; // of the weight below the digits chosen so far
    uint32_t prefix;
    WarpResults results[3];
};

// One output's draw. Scores under `floor` are out.
struct Draw {
    DEVICE const float *scores;
    float largest;
    float temperature;
    float floor;
};

// Orders as the scores do.
FUNCTION uint32_t score_rank(float score) {
    uint32_t bits = float_to_bits(score);
    return bits >> 31 ? ~bits : bits | 0x80000000U;
}

FUNCTION float rank_score(uint32_t rank) {
    return float_from_bits(rank >> 31 ? rank & 0x7fffffffU : ~rank);
}

// The log of a score's probability over the largest. An infinite score is level with itself.
FUNCTION float relative_score(THREAD const Draw &draw, float score) {
    return score == draw.largest ? 0.0F : (score - draw.largest) / draw.temperature;
}

FUNCTION void list_live_chunks(THREAD const Draw &draw, int chunk_count, Place place,
                               SHARED DrawMemory *memory) {
    group_barrier();
    if (place.thread == 0) {
        memory->live_count = 0;
    }
    group_barrier();
    if (place.thread < chunk_count && memory->maxima[place.thread] >= draw.floor) {
        memory->live[shared_add(&memory->live_count, 1)] = place.thread;
    }
    group_barrier();
}

// This thread's scores in the live chunks from `first` on. Past the last chunk they are out.
FUNCTION void load_scores(THREAD const Draw &draw, int first, Place place, SHARED DrawMemory *memory,
                          THREAD float *scores) {
    UNROLL for (int at = 0; at < CHUNK_BATCH; at++) {
        bool exists = first + at < int(memory->live_count);
        scores[at] = exists ? draw.scores[memory->live[first + at] * SAMPLE_CHUNK + place.thread] : -INFINITY;
    }
}

// At least `count` scores reach the count-th largest of the chunks' maxima.
FUNCTION float floor_from_maxima(int count, int chunk_count, Place place, SHARED DrawMemory *memory) {
    float own = place.thread < chunk_count ? memory->maxima[place.thread] : -INFINITY;
    int reached = 0;
    for (int chunk = 0; chunk < chunk_count && place.thread < chunk_count; chunk++) {
        reached += memory->maxima[chunk] >= own;
    }
    return group_max(reached >= count ? own : -INFINITY, place, &memory->results[1]);
}

FUNCTION void add_weight(uint32_t digit, uint32_t weight, SHARED DrawMemory *memory) {
    if (weight > 0 && shared_add(&memory->low[digit], weight) + weight < weight) {
        shared_add(&memory->high[digit], 1);
    }
}

FUNCTION uint64_t digit_weight(SHARED DrawMemory *memory, int digit) {
    return uint64_t(memory->high[digit]) << 32 | memory->low[digit];
}

// One thread walks the histogram from the top to the digit at which the wanted weight is reached.
FUNCTION void choose_digit(int shift, int count, float share, SHARED DrawMemory *memory) {
    uint64_t wanted = memory->wanted;
    if (shift == 24) {
        uint64_t total = 0;
        UNROLL for (int block = 0; block < DIGITS / DIGIT_BLOCK; block++) {
            total += memory->blocks[block];
        }
        wanted = count > 0 ? uint64_t(count) : uint64_t(float(total) * share) + 1;
        wanted = wanted < total ? wanted : total;
    }
    int block = DIGITS / DIGIT_BLOCK - 1;
    for (; block > 0 && memory->blocks[block] < wanted; block--) {
        wanted -= memory->blocks[block];
    }
    int digit = block * DIGIT_BLOCK + DIGIT_BLOCK - 1;
    for (; digit > 0 && digit_weight(memory, digit) < wanted; digit--) {
        wanted -= digit_weight(memory, digit);
    }
    memory->wanted = wanted;
    memory->prefix = (shift == 24 ? 0 : memory->prefix) | uint32_t(digit) << shift;
}

// The score at which the survivors, from the top, number `count`, or if that is 0 reach `share` of their
// probability.
FUNCTION float find_cut(THREAD const Draw &draw, int count, float share, Place place,
                        SHARED DrawMemory *memory) {
    uint32_t prefix = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
        if (place.thread < DIGITS) {
            memory->low[place.thread] = 0;
            memory->high[place.thread] = 0;
        }
        group_barrier();
        for (int first = 0; first < int(memory->live_count); first += CHUNK_BATCH) {
            float scores[CHUNK_BATCH];
            load_scores(draw, first, place, memory, scores);
            UNROLL for (int at = 0; at < CHUNK_BATCH; at++) {
                float score = scores[at];
                uint32_t rank = score_rank(score);
                if (score >= draw.floor && (rank ^ prefix) >> shift < DIGITS) {
                    uint32_t weight =
                        count > 0 ? 1 : uint32_t(fma(exp(relative_score(draw, score)), 0x1p31F, 0.5F));
                    add_weight(rank >> shift & 0xff, weight, memory);
                }
            }
        }
        group_barrier();
        if (place.thread < DIGITS / DIGIT_BLOCK) {
            uint64_t sum = 0;
            UNROLL for (int at = 0; at < DIGIT_BLOCK; at++) {
                sum += digit_weight(memory, place.thread * DIGIT_BLOCK + at);
            }
            memory->blocks[place.thread] = sum;
        }
        group_barrier();
        if (place.thread == 0) {
            choose_digit(shift, count, share, memory);
        }
        group_barrier();
        prefix = memory->prefix;
    }
    return rank_score(prefix);
}

// The twin of backend/noise.h.
FUNCTION float gumbel(uint64_t key, int token) {
    uint64_t bits = key + uint64_t(0x9e3779b97f4a7c15) * uint64_t(token + 1);
    bits = (bits ^ bits >> 30) * uint64_t(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * uint64_t(0x94d049bb133111eb);
    bits ^= bits >> 31;
    float uniform = fmin((float(uint32_t(bits >> 32)) + 0.5F) * 0x1p-32F, 1.0F - 0x1p-24F);
    return -log(-log1p(-uniform));
}

FUNCTION int pick_token(THREAD const Draw &draw, DEVICE const DeviceSampling &sampling, Place place,
                        SHARED DrawMemory *memory) {
    float least = sampling.min_p > 0.0F ? log(fmin(sampling.min_p, 1.0F)) : -INFINITY;
    float best = -INFINITY;
    int best_token = SAMPLE_MAX_CHUNKS * SAMPLE_CHUNK;
    for (int first = 0; first < int(memory->live_count); first += CHUNK_BATCH) {
        float scores[CHUNK_BATCH];
        load_scores(draw, first, place, memory, scores);
        UNROLL for (int at = 0; at < CHUNK_BATCH; at++) {
            if (scores[at] >= draw.floor && relative_score(draw, scores[at]) >= least) {
                int token = memory->live[first + at] * SAMPLE_CHUNK + place.thread;
                float noise = draw.temperature > 0.0F ? gumbel(sampling.noise_key, token) : 0.0F;
                float value = relative_score(draw, scores[at]) + noise;
                best_token = value > best || (value == best && token < best_token) ? token : best_token;
                best = fmax(best, value);
            }
        }
    }
    float winner = group_max(best, place, &memory->results[2]);
    return int(-group_max(best == winner ? -float(best_token) : -INFINITY, place, &memory->results[0]));
}

// Grid: [output], with a thread for each token of a chunk.
KERNEL(sample_draw, SampleArguments, SAMPLE_CHUNK, 1) {
    THREADGROUP(DrawMemory, memory);
    DEVICE const DeviceSampling &sampling = arguments.step.samplings[place.x];
    await_inputs();
    int chunk_count = arguments.chunk_count;
    float own =
        place.thread < chunk_count ? arguments.maxima[place.x * chunk_count + place.thread] : -INFINITY;
    memory->maxima[place.thread] = own;
    float largest = group_max(own, place, &memory->results[0]);
    Draw draw = {chunk_scores(arguments, place.x, 0), largest, sampling.temperature, -0x1.fffffep127F};
    bool is_greedy = !(sampling.temperature > 0.0F);
    if (is_greedy) {
        draw.floor = largest;
    }
    if (largest > -INFINITY && !is_greedy && sampling.top_k > 0) {
        draw.floor = fmax(draw.floor, floor_from_maxima(sampling.top_k, chunk_count, place, memory));
        list_live_chunks(draw, chunk_count, place, memory);
        draw.floor = find_cut(draw, sampling.top_k, 0.0F, place, memory);
    }
    if (largest > -INFINITY && !is_greedy && sampling.top_p < 1.0F) {
        list_live_chunks(draw, chunk_count, place, memory);
        draw.floor = find_cut(draw, 0, sampling.top_p, place, memory);
    }
    list_live_chunks(draw, chunk_count, place, memory);
    int token = largest > -INFINITY ? pick_token(draw, sampling, place, memory) : -1;
    if (place.thread == 0) {
        arguments.tokens[place.x] = token;
    }
}
