// Attention. Keys are stored transposed, so that scores and outputs are both products of a few rows of
// floats with a matrix of halves, in which each lane has a sum of its own.
#pragma once

#include <float.h>

#include "backend/cpu/vector/lanes.h"

static void rotate(float *head, const float *turns, int pairs) {
    for (int pair = 0; pair < pairs; pair += LANES) {
        int left = pairs - pair;
        Floats first = load_some(head + pair, left, 0);
        Floats second = load_some(head + pairs + pair, left, 0);
        Floats cosines = load_some(turns + pair, left, 0);
        Floats sines = load_some(turns + pairs + pair, left, 0);
        store_some(fused(first, cosines, -(second * sines)), left, head + pair);
        store_some(fused(second, cosines, first * sines), left, head + pairs + pair);
    }
}

INLINE void store_finite_f16(Floats values, uint16_t *halves) {
    store_f16(-larger(-larger(values, splat(-LARGEST_HALF)), splat(-LARGEST_HALF)), halves);
}

static void remember(const float *key, const float *value, int head_size, int token, void *page) {
    size_t size = (size_t)head_size;
    uint16_t *keys = (uint16_t *)page + token;
    uint16_t *values = (uint16_t *)page + (PAGE_TOKENS + (size_t)token) * size;
    for (size_t first = 0; first < size; first += LANES) {
        uint16_t halves[LANES];
        store_finite_f16(load(key + first), halves);
        UNROLLED
        for (size_t lane = 0; lane < LANES; lane++) {
            keys[(first + lane) * PAGE_TOKENS] = halves[lane];
        }
        store_finite_f16(load(value + first), values + first);
    }
}

// outputs += factors x halves. Strides are in items.
typedef struct Weighing {
    const float *factors; // [query][depth]
    size_t factor_stride;
    const uint16_t *halves; // [depth][width]
    size_t depth;
    size_t width;
    float *outputs; // [query][width]
    size_t output_stride;
    const uint16_t *upcoming; // as many halves, which the next call will want
} Weighing;

INLINE void weigh_strip(const Weighing *weighing, size_t first, size_t query_count, size_t vector_count) {
    Floats sums[TILE_QUERIES][PAGE_TOKENS / LANES];
    UNROLLED
    for (size_t query = 0; query < query_count; query++) {
        UNROLLED
        for (size_t vector = 0; vector < vector_count; vector++) {
            sums[query][vector] =
                load(weighing->outputs + query * weighing->output_stride + first + vector * LANES);
        }
    }
    const uint16_t *halves = weighing->halves + first;
    const uint16_t *upcoming = weighing->upcoming + first * weighing->depth;
    for (size_t step = 0; step < weighing->depth; step++, halves += weighing->width) {
        __builtin_prefetch(upcoming + step * vector_count * LANES, 0, 2);
        Floats items[PAGE_TOKENS / LANES];
        UNROLLED
        for (size_t vector = 0; vector < vector_count; vector++) {
            items[vector] = load_f16(halves + vector * LANES);
        }
        UNROLLED
        for (size_t query = 0; query < query_count; query++) {
            Floats factor = splat(weighing->factors[query * weighing->factor_stride + step]);
            UNROLLED
            for (size_t vector = 0; vector < vector_count; vector++) {
                sums[query][vector] = fused(items[vector], factor, sums[query][vector]);
            }
        }
    }
    UNROLLED
    for (size_t query = 0; query < query_count; query++) {
        UNROLLED
        for (size_t vector = 0; vector < vector_count; vector++) {
            store(sums[query][vector],
                  weighing->outputs + query * weighing->output_stride + first + vector * LANES);
        }
    }
}

// Takes the next `query_count` queries. The fewer they are, the wider a strip the registers hold.
INLINE void weigh_queries(Weighing *weighing, size_t query_count) {
    size_t vector_count = PAGE_TOKENS / LANES;
    vector_count = vector_count * query_count <= (size_t)2 * TILE_QUERIES ? vector_count : 2;
    for (size_t first = 0; first < weighing->width; first += vector_count * LANES) {
        weigh_strip(weighing, first, query_count, vector_count);
    }
    weighing->factors += query_count * weighing->factor_stride;
    weighing->outputs += query_count * weighing->output_stride;
}

INLINE void weigh(Weighing weighing, int query_count) {
    while (query_count > 0) {
        int count = query_count >= TILE_QUERIES ? TILE_QUERIES
                    : query_count >= 4          ? 4
                    : query_count >= 2          ? 2
                                                : 1;
        if (count == TILE_QUERIES) {
            weigh_queries(&weighing, TILE_QUERIES);
        } else if (count == 4) {
            weigh_queries(&weighing, 4);
        } else if (count == 2) {
            weigh_queries(&weighing, 2);
        } else {
            weigh_queries(&weighing, 1);
        }
        query_count -= count;
    }
}

// Turns a query's scores into weights. An unseen key gets exactly 0, so what its page holds adds nothing.
static void weigh_scores(const Segment *segment, int query) {
    float *scores = segment->scores[query];
    int start = segment->first_page * PAGE_TOKENS;
    int stop = segment->end_page * PAGE_TOKENS;
    for (int key = start; key < min_int(segment->first[query], stop); key++) {
        scores[key] = -INFINITY;
    }
    for (int key = max_int(segment->end[query], start); key < stop; key++) {
        scores[key] = -INFINITY;
    }
    Floats peaks = splat(-FLT_MAX);
    for (int key = start; key < stop; key += LANES) {
        peaks = larger(load(scores + key), peaks);
    }
    float peak = largest_lane(peaks);
    Floats sums = splat(0);
    for (int key = start; key < stop; key += LANES) {
        Floats weights = exponential(load(scores + key) - peak);
        store(weights, scores + key);
        sums += weights;
    }
    segment->results[query].peak = peak;
    segment->results[query].sum = add_lanes(sums);
}

static void attend(const Segment *segment) {
    size_t size = (size_t)segment->head_size;
    size_t first_page = (size_t)segment->first_page;
    size_t end_page = (size_t)segment->end_page;
    for (int query = 0; query < segment->query_count; query++) {
        memset(segment->scores[query] + first_page * PAGE_TOKENS, 0,
               (end_page - first_page) * PAGE_TOKENS * sizeof(float));
        memset(segment->results[query].values, 0, size * sizeof(float));
    }
    const uint16_t *const *pages = (const uint16_t *const *)segment->pages;
    for (size_t page = first_page; page < end_page; page++) {
        Weighing scoring = {
            .factors = segment->queries,
            .factor_stride = size,
            .halves = pages[page],
            .depth = size,
            .width = PAGE_TOKENS,
            .outputs = segment->scores[0] + page * PAGE_TOKENS,
            .output_stride = SEGMENT_KEYS,
            .upcoming = page + 1 < end_page ? pages[page + 1] : pages[first_page] + size * PAGE_TOKENS,
        };
        weigh(scoring, segment->query_count);
    }
    for (int query = 0; query < segment->query_count; query++) {
        weigh_scores(segment, query);
    }
    for (size_t page = first_page; page < end_page; page++) {
        Weighing summing = {
            .factors = segment->scores[0] + page * PAGE_TOKENS,
            .factor_stride = SEGMENT_KEYS,
            .halves = pages[page] + size * PAGE_TOKENS,
            .depth = PAGE_TOKENS,
            .width = size,
            .outputs = segment->results->values,
            .output_stride = sizeof(Attended) / sizeof(float),
            .upcoming = page + 1 < end_page ? pages[page + 1] + size * PAGE_TOKENS : segment->upcoming,
        };
        weigh(summing, segment->query_count);
    }
}
