#include "support/spy.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/random.h"
#include "support/testing.h"

enum {
    FIXTURE_TOKENS = 300,
    MOST_LOGITS = 1024,
};

static struct {
    SpyOptions options;
    Engine *_Atomic engine; // NULL while it opens, when its steps are its own
    const BackendOps *real;
    BackendOps ops;
    const Step *step;
    const Rows *logits;
    bool ranked; // so the step is a draft's
    atomic_int step_count;
    atomic_int row_count;
    const char *_Atomic broken_rule;
} spy;

static pthread_mutex_t reply_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t reply_ended = PTHREAD_COND_INITIALIZER;

void spy_expect(bool holds, const char *rule) {
    if (!holds) {
        spy.broken_rule = rule;
    }
}

int spy_step_count(void) {
    return spy.step_count;
}

int spy_row_count(void) {
    return spy.row_count;
}

// ---- The back end ----

static bool writes_page_of(const Run *writer, const Run *other) {
    for (int page = writer->history / PAGE_TOKENS; page * PAGE_TOKENS < writer->history + writer->row_count;
         page++) {
        for (int index = 0; index * PAGE_TOKENS < other->history + other->row_count; index++) {
            if (writer->pages[page] == other->pages[index]) {
                return true;
            }
        }
    }
    return false;
}

static void check_step(const Step *step, StepLimits limits) {
    int generated_rows = 0;
    for (const Run *run = step->runs; run < step->runs + step->run_count; run++) {
        generated_rows += run->kind == RUN_GENERATED ? run->row_count : 0;
        spy_expect(run->row_count > 0 && run->history + run->row_count <= limits.context, "a run fits");
        spy_expect(run == step->runs || run[-1].kind <= run->kind, "generated runs come first");
        for (const Run *other = step->runs; other < run; other++) {
            spy_expect(other->slot != run->slot, "each run has a slot of its own");
            // An MTP head's first guess brings an embedding, and only reads.
            spy_expect(step->tokens[0] == TOKEN_EMBEDDED ||
                           (!writes_page_of(run, other) && !writes_page_of(other, run)),
                       "no shared page is written");
        }
    }
    int change_count = 0;
    for (int output = 0; step->samplings != NULL && output < step->output_count; output++) {
        change_count += step->samplings[output].change_count;
    }
    spy_expect(change_count <= limits.changes && step->row_count <= limits.rows &&
                   generated_rows <= limits.generated_rows && step->run_count <= limits.runs &&
                   step->output_count <= limits.outputs,
               "a step is within the limits");
}

static void check_load(EngineLoad load) {
    spy_expect(load.free_pages + load.running_pages + load.cached_pages == load.total_pages,
               "free and used pages add up to the total");
}

static void watch_begin(Backend *backend, const Step *step) {
    spy.step = step;
    spy.ranked = false;
    if (step->row_count > 0) {
        check_step(step, backend->options.limits);
    }
    spy.real->begin(backend, step);
}

static void watch_sample(Backend *backend, const Rows *logits) {
    spy.logits = logits;
    spy.real->sample(backend, logits);
}

static void watch_rank(Backend *backend, const Rows *logits, Rows *best) {
    spy.logits = logits;
    spy.ranked = true;
    spy.real->rank(backend, logits, best);
}

static bool show_outputs(Backend *backend, int32_t *tokens, Error *error) {
    const SpyOptions *options = &spy.options;
    bool watched = spy.ranked ? options->on_draft_output != NULL
                              : options->on_output != NULL && spy.step->samplings != NULL;
    for (int output = 0; watched && output < spy.step->output_count; output++) {
        float logits[MOST_LOGITS];
        int count = spy.logits->width;
        if (count > MOST_LOGITS) {
            return error_set(error, ERROR_UNSUPPORTED, "too many logits to watch");
        }
        if (!spy.real->read_rows(backend, spy.logits, output, 1, logits, error)) {
            return false;
        }
        if (spy.ranked) {
            options->on_draft_output(options->context, spy.step, output, logits, count);
        } else {
            options->on_output(options->context, &spy.step->samplings[output], logits, count,
                               &tokens[output]);
        }
    }
    return true;
}

static bool watch_finish(Backend *backend, int32_t *tokens, Error *error) {
    const SpyOptions *options = &spy.options;
    if (!spy.real->finish(backend, tokens, error)) {
        return false;
    }
    // A step without rows only replays a tape.
    if (spy.engine == NULL || spy.step->row_count == 0) {
        return true;
    }
    if (spy.ranked) {
        return show_outputs(backend, tokens, error);
    }
    spy.step_count++;
    spy.row_count += spy.step->row_count;
    check_load(engine_load(spy.engine));
    if (!show_outputs(backend, tokens, error)) {
        return false;
    }
    return options->on_step == NULL || options->on_step(options->context, spy.step) ||
           error_set(error, ERROR_SYSTEM, "the device is lost");
}

static Backend *open_watched(const BackendOptions *wishes, Error *error) {
    const SpyOptions *options = &spy.options;
    BackendOptions lowered = *wishes;
    lowered.exact = options->exact;
    StepLimits *limits = &lowered.limits;
    limits->rows = options->rows > 0 ? options->rows : limits->rows;
    limits->generated_rows = options->generated_rows > 0 ? options->generated_rows : limits->generated_rows;
    Backend *backend = options->backend != NULL
                           ? test_backend_open(options->backend, &lowered, error)
                           : backend_open(&(Device){.kind = BACKEND_CPU}, &lowered, error);
    if (backend != NULL) {
        spy.real = backend->ops;
        spy.ops = *backend->ops;
        spy.ops.begin = watch_begin;
        spy.ops.sample = watch_sample;
        spy.ops.rank = watch_rank;
        spy.ops.finish = watch_finish;
        backend->ops = &spy.ops;
        backend->prompt_grain = max_int(backend->prompt_grain, options->prompt_grain);
    }
    return backend;
}

Engine *spy_open(const char *path, const SpyOptions *options) {
    spy.options = *options;
    spy.engine = NULL;
    spy.step_count = 0;
    spy.row_count = 0;
    spy.broken_rule = NULL;
    EngineOptions engine_options = options->engine;
    engine_options.backend = BACKEND_CPU;
    engine_options.threads = max_int(engine_options.threads, 1);
    engine_options.open_backend = open_watched;
    Error error = {0};
    Engine *engine = engine_open(path, &engine_options, &error);
    assert_succeeds(engine, &error);
    spy.engine = engine;
    return engine;
}

void spy_settle(Engine *engine) {
    EngineLoad load = engine_load(engine);
    for (; load.running + load.waiting > 0; load = engine_load(engine)) {
        nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
    }
    check_load(load);
    assert_int_equal(load.running_pages, 0);
    if (spy.broken_rule != NULL) {
        fail_test("a rule was broken: %s", spy.broken_rule);
    }
}

void spy_close(Engine *engine) {
    spy_settle(engine);
    engine_close(engine);
}

// ---- Replies ----

static void hear_token(void *context, int32_t token) {
    HeardReply *reply = context;
    spy_expect(!reply->ended && reply->count < REPLY_MOST_TOKENS, "no token comes after the end");
    reply->first_step = reply->count == 0 ? spy.step_count : reply->first_step;
    reply->tokens[reply->count++ % REPLY_MOST_TOKENS] = token;
}

static void hear_logprobs(void *context, const Logprobs *logprobs) {
    HeardReply *reply = context;
    spy_expect(reply->logprob_count == reply->count, "logprobs come once, before their token");
    reply->logprobs[reply->logprob_count++ % REPLY_MOST_TOKENS] = *logprobs;
}

static void hear_end(void *context, const Ending *ending) {
    HeardReply *reply = context;
    pthread_mutex_lock(&reply_lock);
    spy_expect(!reply->ended, "a request ends once");
    reply->ending = *ending;
    reply->last_step = spy.step_count;
    reply->ended = true;
    pthread_cond_broadcast(&reply_ended);
    pthread_mutex_unlock(&reply_lock);
}

Request plain_request(const int32_t *tokens, int count, int max_tokens) {
    return (Request){
        .tokens = tokens,
        .token_count = count,
        .sampling = {.top_p = 1, .repetition_penalty = 1},
        .max_tokens = max_tokens,
        .ignore_eos = true,
    };
}

bool reply_submit(Engine *engine, Request request, HeardReply *reply, Error *error) {
    *reply = (HeardReply){0};
    request.listener = (Listener){hear_token, hear_end, reply, hear_logprobs};
    pthread_mutex_lock(&reply_lock);
    RequestId id = engine_submit(engine, &request, error);
    reply->id = id;
    pthread_mutex_unlock(&reply_lock);
    return id != 0;
}

void reply_start(Engine *engine, Request request, HeardReply *reply) {
    Error error;
    spy_expect(reply_submit(engine, request, reply, &error), "a request is taken");
}

void reply_cancel(Engine *engine, const HeardReply *reply) {
    pthread_mutex_lock(&reply_lock);
    engine_cancel(engine, reply->id);
    pthread_mutex_unlock(&reply_lock);
}

void reply_await(HeardReply *reply) {
    pthread_mutex_lock(&reply_lock);
    while (!reply->ended) {
        pthread_cond_wait(&reply_ended, &reply_lock);
    }
    pthread_mutex_unlock(&reply_lock);
}

HeardReply reply_to(Engine *engine, Request request) {
    HeardReply reply;
    Error error = {0};
    assert_succeeds(reply_submit(engine, request, &reply, &error), &error);
    reply_await(&reply);
    return reply;
}

void assert_same_reply(const HeardReply *actual, const HeardReply *expected) {
    assert_int_equal(actual->ending.reason, expected->ending.reason);
    assert_int_equal(actual->count, expected->count);
    assert_memory_equal(actual->tokens, expected->tokens, (size_t)expected->count * sizeof(int32_t));
    assert_int_equal(actual->logprob_count, expected->logprob_count);
    assert_memory_equal(actual->logprobs, expected->logprobs,
                        (size_t)expected->logprob_count * sizeof(Logprobs));
}

void random_tokens(uint64_t seed, int32_t *tokens, int count) {
    Random random = {seed};
    for (int index = 0; index < count; index++) {
        tokens[index] = random_below(&random, FIXTURE_TOKENS);
    }
}
