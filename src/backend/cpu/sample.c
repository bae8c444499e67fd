// The sampling op, as backend/step.h defines it. Nothing is sorted, and most logits are only glanced at.
#include <float.h>

#include "backend/cpu/processor.h"
#include "backend/noise.h"
#include "base/numbers.h"

enum {
    STRETCH = 256, // logits are skipped this many at a time, when their largest is too small
    DIGIT_BITS = 8,
    DIGITS = 1 << DIGIT_BITS,
};

#define LARGEST_NOISE 23.0F // noise_gumbel's draw from 32 bits stays under ln(2^33)

typedef struct Candidate {
    float logit;
    float mass;
    int32_t token;
} Candidate;

// In the order of their tokens.
typedef struct Candidates {
    Candidate *items;
    int count;
} Candidates;

Needs cpu_sample_needs(int vocabulary_size) {
    size_t size = (size_t)vocabulary_size;
    return (Needs){.worker = size * sizeof(float) + (size + size / STRETCH + 1) * sizeof(Candidate)};
}

// Step 1. Returns the logits themselves if nothing changes them, and else `copy`.
static const float *adjust(const float *logits, int size, const Sampling *sampling, float *copy) {
    if (sampling->change_count == 0 && sampling->allowed == NULL) {
        return logits;
    }
    memcpy(copy, logits, (size_t)size * sizeof *copy);
    for (int index = 0; index < sampling->change_count; index++) {
        LogitChange change = sampling->changes[index];
        if (change.token >= 0 && change.token < size) {
            float logit = copy[change.token];
            copy[change.token] =
                (logit > 0 ? logit / change.repetition : logit * change.repetition) + change.bias;
        }
    }
    for (int token = 0; sampling->allowed != NULL && token < size; token++) {
        copy[token] = sampling->allowed[token / 32] >> token % 32 & 1 ? copy[token] : -INFINITY;
    }
    return copy;
}

// Bits that compare as the floats do.
static uint32_t rank_of(float logit) {
    uint32_t bits = float_to_bits(logit + 0.0F); // the sum turns -0 into 0
    return bits >> 31 ? ~bits : bits | 0x80000000;
}

// The logit at which the masses, summed from the top, reach `goal`; or the lowest, if they never do.
// It is found a digit of its rank at a time. There must be a candidate.
static float find_threshold(Candidates candidates, double goal) {
    uint32_t known = 0;
    uint32_t known_mask = 0;
    for (int shift = 32 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        double masses[DIGITS] = {0};
        uint32_t lowest = DIGITS - 1;
        for (int index = 0; index < candidates.count; index++) {
            uint32_t rank = rank_of(candidates.items[index].logit);
            if ((rank & known_mask) == known) {
                uint32_t digit = (rank >> shift) % DIGITS;
                masses[digit] += candidates.items[index].mass;
                lowest = digit < lowest ? digit : lowest;
            }
        }
        uint32_t digit = DIGITS - 1;
        for (; digit > lowest && (masses[digit] == 0 || masses[digit] < goal); digit--) {
            goal -= masses[digit];
        }
        known |= digit << shift;
        known_mask |= (uint32_t)(DIGITS - 1) << shift;
    }
    return float_from_bits(known >> 31 ? known & 0x7fffffff : ~known);
}

static void keep_from(Candidates *candidates, float threshold) {
    int kept = 0;
    for (int index = 0; index < candidates->count; index++) {
        if (candidates->items[index].logit >= threshold) {
            candidates->items[kept++] = candidates->items[index];
        }
    }
    candidates->count = kept;
}

// Step 3. The k-th largest of the stretches' peaks is no larger than the k-th largest logit.
static Candidates keep_top_k(const Kernels *kernels, const float *logits, int size, int top_k,
                             Candidate *room) {
    Candidates peaks = {.items = room, .count = divide_up(size, STRETCH)};
    for (int index = 0; index < peaks.count; index++) {
        int first = index * STRETCH;
        peaks.items[index] =
            (Candidate){kernels->largest(logits + first, min_int(STRETCH, size - first)), 1, first};
    }
    float least =
        top_k > 0 && top_k <= peaks.count ? fmaxf(find_threshold(peaks, top_k), -FLT_MAX) : -FLT_MAX;
    Candidates candidates = {.items = room + peaks.count};
    keep_from(&peaks, least);
    for (int index = 0; index < peaks.count; index++) {
        int first = peaks.items[index].token;
        for (int token = first; token < min_int(first + STRETCH, size); token++) {
            if (logits[token] >= least) {
                candidates.items[candidates.count++] = (Candidate){logits[token], 1, token};
            }
        }
    }
    if (top_k > 0 && top_k < candidates.count) {
        keep_from(&candidates, find_threshold(candidates, top_k));
    }
    return candidates;
}

// Steps 4 and 5.
static void keep_likely(Candidates *candidates, float peak, const Sampling *sampling) {
    if (sampling->top_p < 1) {
        double total = 0;
        for (Candidate *item = candidates->items; item < candidates->items + candidates->count; item++) {
            item->mass = expf((item->logit - peak) / sampling->temperature);
            total += item->mass;
        }
        keep_from(candidates, find_threshold(*candidates, total * sampling->top_p));
    }
    if (sampling->min_p > 0) {
        keep_from(candidates, fminf(peak, peak + sampling->temperature * logf(sampling->min_p)));
    }
}

// Step 6.
static int32_t race(Candidates candidates, Candidate favourite, const Sampling *sampling) {
    int32_t winner = favourite.token;
    float best = favourite.logit / sampling->temperature + noise_gumbel(sampling->noise_key, winner);
    for (const Candidate *item = candidates.items; item < candidates.items + candidates.count; item++) {
        float score = item->logit / sampling->temperature;
        if (score + LARGEST_NOISE < best) {
            continue;
        }
        score += noise_gumbel(sampling->noise_key, item->token);
        if (score > best || (score == best && item->token < winner)) {
            best = score;
            winner = item->token;
        }
    }
    return winner;
}

typedef struct Draw {
    Processor *processor;
    const Rows *logits;
} Draw;

static int32_t draw(const Kernels *kernels, const float *raw, int size, const Sampling *sampling,
                    float *room) {
    bool greedy = sampling->temperature <= 0;
    const float *logits = adjust(raw, size, sampling, room);
    Candidates candidates =
        keep_top_k(kernels, logits, size, greedy ? 1 : sampling->top_k, (Candidate *)(room + size));
    if (candidates.count == 0) {
        return -1;
    }
    Candidate favourite = candidates.items[0];
    for (int index = 1; index < candidates.count; index++) {
        favourite = candidates.items[index].logit > favourite.logit ? candidates.items[index] : favourite;
    }
    if (greedy || !isfinite(favourite.logit / sampling->temperature)) {
        return favourite.token;
    }
    keep_likely(&candidates, favourite.logit, sampling);
    return race(candidates, favourite, sampling);
}

static void draw_output(void *context, int output, int worker) {
    const Draw *job = context;
    Processor *processor = job->processor;
    processor->drawn[output] = draw(&processor->kernels, row_values(job->logits, output), job->logits->width,
                                    &processor->step->samplings[output], worker_scratch(processor, worker));
}

void cpu_sample(Backend *backend, const Rows *logits) {
    Processor *processor = (Processor *)backend;
    if (processor->step->samplings != NULL) {
        processor->drawn_count = processor->step->output_count;
        pool_run(backend->options.pool, processor->drawn_count, draw_output, &(Draw){processor, logits});
    }
}
