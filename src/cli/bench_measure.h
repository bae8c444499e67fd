// What `dunlin bench` measures. Everything goes through the engine as a request would, so the scheduler's
// time and the sampling count.
#pragma once

#include "engine/engine.h"

typedef enum TestKind {
    TEST_DECODE,   // `count` tokens of one reply
    TEST_PROMPT,   // a prompt of `count` new tokens
    TEST_CHECK,    // steps of `count` generated rows of one sequence, each with its logits
    TEST_CYCLE,    // a draft, its check at full width, and `count` tokens kept, whether they are right or not
    TEST_PARALLEL, // steps of `count` replies at once
    TEST_CACHED,   // the first token of a prompt of `count` tokens that was read before
} TestKind;

typedef struct BenchTest {
    TestKind kind;
    int count;
    int depth; // tokens that come before, which are read once and not timed
} BenchTest;

typedef struct BenchSettings {
    SamplingSettings sampling;
    int steps; // timed in each round of TEST_CHECK, TEST_CYCLE and TEST_PARALLEL
} BenchSettings;

typedef struct Measurement {
    double seconds;
    int tokens;
    int steps; // 1 for a whole prompt
} Measurement;

// Round 0 is a warm-up, and may be cut short. Nothing else may be using the engine.
bool bench_measure(Engine *engine, const BenchTest *test, const BenchSettings *settings, int round,
                   Measurement *measurement, Error *error);
