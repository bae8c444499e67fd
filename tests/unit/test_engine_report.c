// What goes with a reply: logprobs, forced tokens, and the engine's status.
#include <math.h>
#include <string.h>

#include "engine/forcing.h"
#include "engine/logprobs.h"
#include "support/fixtures.h"
#include "support/spy.h"
#include "support/testing.h"

enum {
    PROMPT = 200,
    REPLY = 12,
    MOST_STEPS = 64,
};

static int32_t tokens[PROMPT];

// ---- Logprobs ----

static void test_logprobs_of_a_known_distribution(void **state) {
    (void)state;
    const float logits[] = {1000 + logf(1), NAN, 1000 + logf(4), -INFINITY, 1000 + logf(1), 1000 + logf(2)};
    const TokenLogprob expected[] = {{2, logf(0.5F)}, {5, logf(0.25F)}, {0, logf(0.125F)}, {4, logf(0.125F)}};
    for (int most = 0; most <= 6; most++) {
        Logprobs logprobs = logprobs_of(logits, 6, 4, most);
        assert_int_equal(logprobs.drawn.token, 4);
        assert_float_equal(logprobs.drawn.logprob, logf(0.125F), 1e-4);
        assert_int_equal(logprobs.alternative_count, most < 4 ? most : 4);
        for (int index = 0; index < logprobs.alternative_count; index++) {
            assert_int_equal(logprobs.alternatives[index].token, expected[index].token);
            assert_float_equal(logprobs.alternatives[index].logprob, expected[index].logprob, 1e-4);
        }
    }
    assert_true(logprobs_of((float[]){1, INFINITY}, 2, 1, 0).drawn.logprob == 0);
}

typedef struct Seen {
    double logprobs[REPLY];
    int count;
} Seen;

static void note_logprob(void *context, const Sampling *sampling, const float *logits, int count,
                         int32_t *token) {
    (void)sampling;
    Seen *seen = context;
    double total = 0;
    for (int other = 0; other < count; other++) {
        total += exp((double)logits[other]);
    }
    seen->logprobs[seen->count++ % REPLY] = logits[*token] - log(total);
}

static void test_logprobs_are_the_models_own_whatever_the_sampling(void **state) {
    (void)state;
    Seen seen = {0};
    Engine *engine =
        spy_open(fixture_path("llama.gguf").text, &(SpyOptions){.context = &seen, .on_output = note_logprob});
    Request request = plain_request(tokens, PROMPT, REPLY);
    request.sampling = (SamplingSettings){3, 0, 1, 0, 1.5F, 1, 1};
    request.logprobs = true;
    request.alternatives = REQUEST_MAX_ALTERNATIVES;
    HeardReply reply = reply_to(engine, request);
    assert_int_equal(reply.logprob_count, REPLY);
    for (int index = 0; index < REPLY; index++) {
        assert_int_equal(reply.logprobs[index].drawn.token, reply.tokens[index]);
        assert_float_equal(reply.logprobs[index].drawn.logprob, seen.logprobs[index], 1e-5);
        assert_int_equal(reply.logprobs[index].alternative_count, REQUEST_MAX_ALTERNATIVES);
    }
    Error error;
    request.alternatives++;
    assert_false(reply_submit(engine, request, &reply, &error));
    assert_message_has(&error, "from 0 to 20 alternatives");
    spy_close(engine);
}

// ---- Forced tokens ----

// Tokens are letters, of which "<" opens, ">" closes, and a capital is drawn where nothing else is allowed.
static void assert_forces(int after, int32_t once, const char *drawn, const char *expected) {
    Cutoff cutoff = {after, once, '>', (int32_t[]){'.', '>'}, 2};
    Forcing forcing = {0};
    Error error;
    assert_succeeds(forcing_init(&forcing, &cutoff, &error), &error);
    char reply[16] = "";
    for (size_t index = 0; drawn[index] != '\0'; index++) {
        const uint32_t nothing[4] = {0};
        reply[index] = (char)forcing_next(&forcing, drawn[index], drawn[index] == 'X' ? nothing : NULL);
    }
    forcing_free(&forcing);
    assert_string_equal(reply, expected);
}

static void test_a_cutoff_applies_once_to_a_part_that_is_open(void **state) {
    (void)state;
    assert_forces(2, -1, "abcdef", "ab.>ef");
    assert_forces(0, -1, "abcdef", ".>cdef");
    assert_forces(2, -1, "a>cdef", "a>cdef");
    assert_forces(2, '<', "abcdef", "abcdef");
    assert_forces(2, '<', "abc<efg", "abc<.>g");
    assert_forces(0, '<', "<bcd<f", "<.>d<f");
    assert_forces(2, -1, "abXXefg", "abXX.>g");
    assert_forces(2, -1, "abcXef", "ab.Xef");
}

// Guesses that the reply goes on as it would without a cutoff, and then as it does with one.
typedef struct Oracle {
    Drafter base;
    const HeardReply *reply;
} Oracle;

static bool foresee(Drafter *drafter, const DraftOrder *orders, int count, Draft *drafts, Error *error) {
    (void)count;
    (void)error;
    const HeardReply *reply = ((Oracle *)drafter)->reply;
    for (int at = orders->length - PROMPT; reply != NULL && drafts->count < orders->most; at++) {
        drafts->chances[drafts->count] = 0.9F;
        drafts->tokens[drafts->count++] = reply->tokens[at];
    }
    return true;
}

static void test_the_model_goes_on_from_forced_tokens_whatever_is_guessed(void **state) {
    (void)state;
    Oracle oracle = {.base.propose = foresee};
    SpyOptions options = {.engine.draft = {.drafter = &oracle.base, .checks_all = true}};
    Engine *engine = spy_open(fixture_path("qwen3_5.gguf").text, &options);
    Request request = plain_request(tokens, PROMPT, REPLY);
    request.logprobs = true;
    request.uncached = true;
    HeardReply unforced = reply_to(engine, request);
    request.cutoff = (Cutoff){.after = 3, .once = -1, .unless = -1, (int32_t[]){7, 8}, 2};
    HeardReply forced = reply_to(engine, request);

    int32_t longer[PROMPT + 5] = {[PROMPT + 3] = 7, 8};
    memcpy(longer, tokens, sizeof tokens);
    memcpy(longer + PROMPT, unforced.tokens, 3 * sizeof(int32_t));
    HeardReply rest = reply_to(engine, plain_request(longer, PROMPT + 5, REPLY - 5));
    assert_memory_equal(forced.tokens, longer + PROMPT, 5 * sizeof(int32_t));
    assert_memory_equal(forced.tokens + 5, rest.tokens, (REPLY - 5) * sizeof(int32_t));
    assert_int_equal(forced.logprobs[4].drawn.token, 8);

    for (int round = 0; round < 2; round++) {
        oracle.reply = round == 0 ? &unforced : &forced;
        HeardReply guessed = reply_to(engine, request);
        assert_same_reply(&guessed, &forced);
        assert_true(guessed.ending.timings.draft_n_accepted >= (round == 0 ? 2 : REPLY - 2));
    }
    spy_close(engine);
}

// ---- Status ----

typedef struct Watch {
    Engine *engine;
    HeardReply late;
    EngineStatus statuses[MOST_STEPS]; // before each step
    int count;
} Watch;

static bool note_status(void *context, const Step *step) {
    (void)step;
    Watch *watch = context;
    if (watch->count == 1) {
        reply_start(watch->engine, plain_request(tokens, PROMPT, 1), &watch->late);
    }
    engine_status(watch->engine, &watch->statuses[watch->count++ % MOST_STEPS]);
    return true;
}

static void test_the_status_follows_each_request(void **state) {
    (void)state;
    static Watch watch;
    SpyOptions options = {.engine.max_sequences = 1, .rows = 64, .context = &watch, .on_step = note_status};
    watch.engine = spy_open(fixture_path("qwen3_5.gguf").text, &options);
    HeardReply reply = reply_to(watch.engine, plain_request(tokens, PROMPT, REPLY));
    spy_settle(watch.engine);

    const EngineStatus *reading = &watch.statuses[1];
    assert_int_equal(reading->request_count, 2);
    assert_int_equal(reading->requests[0].id, reply.id);
    assert_string_equal(request_phase_name(reading->requests[0].phase), "reading");
    assert_int_equal(reading->requests[0].prompt_done, 64);
    assert_int_equal(reading->requests[0].prompt_tokens, PROMPT);
    assert_true(reading->requests[0].seconds_left > 0 && reading->idle_seconds == 0);
    assert_int_equal(reading->requests[1].phase, PHASE_WAITING);
    assert_int_equal(reading->totals.read_tokens, 64);

    const EngineStatus *writing = &watch.statuses[reply.last_step - 1];
    assert_int_equal(writing->requests[0].phase, PHASE_WRITING);
    assert_int_equal(writing->requests[0].timings.predicted_n, REPLY - 1);
    assert_int_equal(writing->totals.generated_tokens, REPLY - 1);

    EngineStatus idle;
    engine_status(watch.engine, &idle);
    assert_int_equal(idle.request_count, 0);
    assert_int_equal(idle.totals.ended[END_LENGTH], 2);
    assert_int_equal(idle.totals.generated_tokens, REPLY + 1);
    assert_int_equal(idle.totals.memory_tokens, watch.late.ending.timings.cache_n);
    assert_int_equal(idle.totals.read_tokens + idle.totals.memory_tokens, 2 * PROMPT);
    assert_in_range(idle.memory.used_pages, 1, idle.memory.pages);
    assert_in_range(idle.memory.used_saved_states, 1, idle.memory.saved_states);
    assert_true(idle.memory.weights + idle.memory.pages + idle.memory.saved_states <= idle.memory.planned);
    spy_close(watch.engine);
}

int main(void) {
    random_tokens(1, tokens, PROMPT);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_logprobs_of_a_known_distribution),
        cmocka_unit_test(test_logprobs_are_the_models_own_whatever_the_sampling),
        cmocka_unit_test(test_a_cutoff_applies_once_to_a_part_that_is_open),
        cmocka_unit_test(test_the_model_goes_on_from_forced_tokens_whatever_is_guessed),
        cmocka_unit_test(test_the_status_follows_each_request),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
