#include "cli/bench_measure.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/random.h"

enum {
    WARM_UP_STEPS = 4
};

typedef struct Trial Trial;

typedef struct Lane {
    Trial *trial;
    RequestId id;
    int token_count;
    Ending ending;
} Lane;

// Some requests that run together. The last to get its first token times the steps that they all share.
struct Trial {
    Engine *engine;
    Lane *lanes;
    int lane_count;
    int steps; // to time, each of one token; 0 if the ending's own timings will do

    pthread_mutex_t lock; // guards the lanes and the rest
    pthread_cond_t ended;
    int started_count;
    int ended_count;
    const Lane *timer;
    double start_time;
    double seconds; // 0 until all the steps have been timed
};

static void cancel_lanes(Trial *trial) {
    for (int index = 0; index < trial->lane_count; index++) {
        engine_cancel(trial->engine, trial->lanes[index].id);
    }
}

static void on_token(void *context, int32_t token) {
    (void)token;
    Lane *lane = context;
    Trial *trial = lane->trial;
    pthread_mutex_lock(&trial->lock);
    if (lane->token_count++ == 0 && ++trial->started_count == trial->lane_count) {
        trial->timer = lane;
        trial->start_time = clock_seconds();
    }
    if (lane == trial->timer && trial->steps > 0 && lane->token_count > trial->steps &&
        trial->ended_count == 0) {
        trial->seconds = clock_seconds() - trial->start_time;
        cancel_lanes(trial);
    }
    pthread_mutex_unlock(&trial->lock);
}

static void on_end(void *context, const Ending *ending) {
    Lane *lane = context;
    Trial *trial = lane->trial;
    pthread_mutex_lock(&trial->lock);
    lane->ending = *ending;
    trial->ended_count++;
    cancel_lanes(trial);
    pthread_cond_signal(&trial->ended);
    pthread_mutex_unlock(&trial->lock);
}

// The first `depth` tokens of a lane are the same in every round, and so come from the cache.
static void make_prompt(int32_t *tokens, int length, int depth, int vocabulary, int lane, int round) {
    Random random = {(uint64_t)lane};
    for (int index = 0; index < length; index++) {
        if (index == depth) {
            random.state = random_mix(random.state + (uint64_t)round + 1);
        }
        tokens[index] = random_below(&random, vocabulary);
    }
}

static bool run_lanes(Trial *trial, Request request, int depth, int round, Error *error) {
    int32_t *tokens = memory_allocate((size_t)request.token_count, sizeof *tokens, error);
    if (tokens == NULL) {
        return false;
    }
    pthread_mutex_lock(&trial->lock);
    int submitted = 0;
    for (; submitted < trial->lane_count; submitted++) {
        Lane *lane = &trial->lanes[submitted];
        make_prompt(tokens, request.token_count, depth, engine_facts(trial->engine)->vocabulary, submitted,
                    round);
        request.tokens = tokens;
        request.listener = (Listener){.token = on_token, .end = on_end, .context = lane};
        lane->trial = trial; // first, since a listener may be called before engine_submit returns
        lane->id = engine_submit(trial->engine, &request, error);
        if (lane->id == 0) {
            cancel_lanes(trial);
            break;
        }
    }
    while (trial->ended_count < submitted) {
        pthread_cond_wait(&trial->ended, &trial->lock);
    }
    pthread_mutex_unlock(&trial->lock);
    free(tokens);
    for (int index = 0; index < submitted; index++) {
        if (trial->lanes[index].ending.reason == END_FAILED) {
            *error = trial->lanes[index].ending.error;
            return false;
        }
    }
    return submitted == trial->lane_count;
}

static Request make_request(const BenchTest *test, const BenchSettings *settings, int steps) {
    Request request = {
        .token_count = test->depth + 1,
        .marks = &test->depth,
        .mark_count = 1,
        .sampling = settings->sampling,
        .max_tokens = -1,
        .ignore_eos = true,
        // Replies to made-up prompts repeat themselves, so guesses would flatter the figures.
        .unguessed = test->kind != TEST_CYCLE,
    };
    if (test->kind == TEST_PROMPT || test->kind == TEST_CACHED) {
        request.token_count = test->depth + test->count;
        request.max_tokens = 1;
        request.uncached = test->kind == TEST_PROMPT && test->depth == 0;
    } else if (test->kind == TEST_CHECK) {
        request.max_tokens = steps + 1;
        request.rehearsal_rows = test->count;
    } else if (test->kind == TEST_CYCLE) {
        request.assumed_tokens = test->count;
    }
    return request;
}

static bool read_trial(const Trial *trial, const BenchTest *test, Measurement *measurement, Error *error) {
    const Timings *timings = &trial->lanes[0].ending.timings;
    int steps = timings->predicted_n - 1;
    switch (test->kind) {
    case TEST_PROMPT:
        *measurement = (Measurement){timings->prompt_ms / 1000, timings->prompt_n, 1};
        break;
    case TEST_CACHED:
        *measurement = (Measurement){(timings->queue_ms + timings->prompt_ms) / 1000, test->count, 1};
        break;
    case TEST_CHECK:
        *measurement = (Measurement){timings->predicted_ms / 1000, steps * test->count, steps};
        break;
    case TEST_CYCLE:
        *measurement = (Measurement){trial->seconds, trial->steps, trial->steps / test->count};
        if (trial->seconds > 0 && timings->draft_n_accepted < measurement->steps * (test->count - 1)) {
            return error_set(error, ERROR_INVALID, "the %s does not guess that far",
                             engine_facts(trial->engine)->drafter);
        }
        break;
    case TEST_DECODE:
    case TEST_PARALLEL:
        *measurement = (Measurement){trial->seconds, trial->steps * trial->lane_count, trial->steps};
        break;
    }
    return measurement->seconds > 0 ||
           error_set(error, ERROR_TOO_LONG, "it does not fit the context or the memory plan: %s",
                     engine_facts(trial->engine)->budget);
}

bool bench_measure(Engine *engine, const BenchTest *test, const BenchSettings *settings, int round,
                   Measurement *measurement, Error *error) {
    int steps = test->kind == TEST_DECODE ? test->count : settings->steps;
    steps = round == 0 ? min_int(steps, WARM_UP_STEPS) : steps;
    Trial trial = {
        .engine = engine,
        .lane_count = test->kind == TEST_PARALLEL ? test->count : 1,
        .steps = test->kind == TEST_DECODE || test->kind == TEST_PARALLEL ? steps : 0,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .ended = PTHREAD_COND_INITIALIZER,
    };
    if (test->kind == TEST_CYCLE && strcmp(engine_facts(engine)->drafter, "none") == 0) {
        return error_set(error, ERROR_INVALID, "it needs a draft or an MTP head: see --draft");
    }
    if (test->kind == TEST_CYCLE) {
        trial.steps = steps * test->count;
    }
    if (trial.lane_count > engine_facts(engine)->sequences) {
        return error_set(error, ERROR_MEMORY, "only %d sequences can run at once",
                         engine_facts(engine)->sequences);
    }
    trial.lanes = memory_allocate((size_t)trial.lane_count, sizeof(Lane), error);
    Request request = make_request(test, settings, steps);
    int repeated = test->kind == TEST_CACHED ? request.token_count : test->depth;
    bool measured = trial.lanes != NULL && run_lanes(&trial, request, repeated, round, error) &&
                    read_trial(&trial, test, measurement, error);
    free(trial.lanes);
    return measured;
}
