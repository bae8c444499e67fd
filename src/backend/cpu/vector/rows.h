// Kernels that run along one row.
#pragma once

#include <float.h>

#include "backend/cpu/vector/lanes.h"

static float sum_squares(const float *values, int count) {
    Floats sums[4] = {0};
    int index = 0;
    for (; index + 4 * LANES <= count; index += 4 * LANES) {
        UNROLLED
        for (size_t part = 0; part < 4; part++) {
            Floats vector = load(values + index + part * LANES);
            sums[part] = fused(vector, vector, sums[part]);
        }
    }
    for (; index < count; index += LANES) {
        Floats vector = load_some(values + index, count - index, 0);
        sums[0] = fused(vector, vector, sums[0]);
    }
    return add_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static float largest(const float *values, int count) {
    Floats peaks = splat(-INFINITY);
    for (int index = 0; index < count; index += LANES) {
        peaks = larger(load_some(values + index, count - index, -INFINITY), peaks);
    }
    return largest_lane(peaks);
}

static void scale(const float *values, float factor, const float *weights, int count, float *output) {
    for (int index = 0; index < count; index += LANES) {
        Floats scaled = load_some(values + index, count - index, 0) * factor;
        if (weights != NULL) {
            scaled *= load_some(weights + index, count - index, 0);
        }
        store_some(scaled, count - index, output + index);
    }
}

static void blend(const float *first, float first_factor, const float *second, float second_factor, int count,
                  float *output) {
    for (int index = 0; index < count; index += LANES) {
        Floats addend = load_some(second + index, count - index, 0) * second_factor;
        Floats sum = fused(load_some(first + index, count - index, 0), splat(first_factor), addend);
        store_some(sum, count - index, output + index);
    }
}

// The share of a bell curve that lies below each value, to 1e-7: Abramowitz and Stegun's 26.2.17.
INLINE Floats normal_share(Floats values) {
    Floats inverse = 1.0F / fused(larger(values, -values), splat(0.2316419F), splat(1));
    Floats series = fused(inverse, splat(1.330274429F), splat(-1.821255978F));
    series = fused(inverse, series, splat(1.781477937F));
    series = fused(inverse, series, splat(-0.356563782F));
    series = fused(inverse, series, splat(0.319381530F));
    Floats tail = series * inverse * 0.398942280F * exponential(values * values * -0.5F);
    return choose(values < 0.0F, tail, 1.0F - tail);
}

INLINE Floats activated(Activation activation, Floats values) {
    switch (activation) {
    case ACTIVATION_SILU:
        return values * sigmoid(values);
    case ACTIVATION_GELU_TANH:
        return values * sigmoid(values * fused(values * values, splat(GELU_CUBIC), splat(GELU_SLOPE)));
    case ACTIVATION_GELU:
        return values * normal_share(values);
    case ACTIVATION_SIGMOID:
        return sigmoid(values);
    case ACTIVATION_TANH:
        return fused(sigmoid(values + values), splat(2), splat(-1));
    case ACTIVATION_NONE:
        break;
    }
    return values;
}

static void activate(Activation activation, const float *values, const float *factors, int count,
                     float *output) {
    for (int index = 0; index < count; index += LANES) {
        Floats result = activated(activation, load_some(values + index, count - index, 0));
        if (factors != NULL) {
            result *= load_some(factors + index, count - index, 0);
        }
        store_some(result, count - index, output + index);
    }
}

// Magnitudes compare as their bits do, and that way a NaN is the largest and spoils the span as it should.
INLINE float largest_magnitude(const float *values, int count) {
    Ints peaks = {0};
    UNROLLED
    for (int index = 0; index < count; index += LANES) {
        Ints bits = (Ints)load(values + index) & INT32_MAX;
        peaks = (Ints)choose(bits > peaks, (Floats)bits, (Floats)peaks);
    }
    return float_from_bits((uint32_t)largest_int_lane(peaks));
}

INLINE void quantize_span(const float *values, int span, uint8_t *record) {
    float peak = largest_magnitude(values, span);
    float inverse = peak >= SMALLEST_QUANTIZED && peak <= FLT_MAX ? 127 / peak : 0;
    Summary *summary = (Summary *)(record + span);
    int32_t sums[LONG_SPAN / 16];
    int32_t total = 0;
    for (int first = 0; first < span; first += 16) {
        Ints sum = {0};
        UNROLLED
        for (int index = 0; index < 16; index += LANES) {
            // The mask keeps the codes of a span that is not finite in range.
            Ints codes = round_to_ints(load(values + first + index) * inverse) & -(inverse != 0);
            store_bytes(codes, record + first + index);
            sum += codes;
        }
        sums[first / 16] = add_int_lanes(sum);
        total += sums[first / 16];
    }
    summary->scale = peak / 127;
    summary->sum = total;
    for (size_t index = 0; span == LONG_SPAN && index < LONG_SPAN / 32; index++) {
        summary->sums_of_16[2 * index] = (int16_t)sums[2 * index];
        summary->sums_of_16[2 * index + 1] = (int16_t)sums[2 * index + 1];
        summary->sums_of_32[index] = (int16_t)(sums[2 * index] + sums[2 * index + 1]);
    }
}

static void quantize(const float *values, int span, int span_count, uint8_t *records, size_t stride) {
    for (int index = 0; index < span_count; index++, values += span, records += stride) {
        if (span == LONG_SPAN) {
            quantize_span(values, LONG_SPAN, records);
        } else if (span == CHUNK_SIZE) {
            quantize_span(values, CHUNK_SIZE, records);
        } else if (span == 2 * CHUNK_SIZE) {
            quantize_span(values, 2 * CHUNK_SIZE, records);
        } else {
            quantize_span(values, 4 * CHUNK_SIZE, records);
        }
    }
}
