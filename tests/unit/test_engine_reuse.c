// How much of a prompt is reused, from where, and what the log says of it.
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "engine/cache/fingerprint.h"
#include "support/fixtures.h"
#include "support/spy.h"
#include "support/testing.h"

enum {
    LONG = 5000,
    HEADER = 5,
};

static const char HYBRID[] = "qwen3_5.gguf";
static const char PLAIN[] = "llama.gguf";

static int32_t tokens[LONG];

static Engine *open_model(const char *name, EngineOptions options) {
    random_tokens(1, tokens, LONG);
    return spy_open(fixture_path("%s", name).text, &(SpyOptions){.engine = options});
}

static HeardReply ask(Engine *engine, int length, const int32_t *marks, int mark_count) {
    Request request = plain_request(tokens, length, 20);
    request.marks = marks;
    request.mark_count = mark_count;
    return reply_to(engine, request);
}

static void assert_reuse(HeardReply reply, int reused, const char *words) {
    Error line;
    ending_describe(&reply.ending, line.message, sizeof line.message);
    assert_message_has(&line, words);
    assert_int_equal(reply.ending.timings.cache_n, reused);
}

static void test_a_hit_equals_a_cold_run_around_the_edge_of_a_page(void **state) {
    bool recurrent = *state == HYBRID;
    for (int length = 63; length <= 66; length++) {
        char name[] = {recurrent ? 'h' : 'p', (char)('a' + length - 63), '\0'};
        Path folder = scratch_path(name);
        Engine *engine = open_model(*state, (EngineOptions){.cache_folder = folder.text});
        HeardReply cold = ask(engine, length, NULL, 0);
        HeardReply warm = ask(engine, length, NULL, 0);
        spy_close(engine);
        engine = open_model(*state, (EngineOptions){.cache_folder = folder.text});
        HeardReply restarted = ask(engine, length, NULL, 0);
        spy_close(engine);

        assert_reuse(cold, 0, "the rest is new");
        assert_reuse(warm, length - 1, "from memory (the whole prompt");
        assert_reuse(restarted, recurrent ? length - 1 : (length - 1) / PAGE_TOKENS * PAGE_TOKENS,
                     "from disk");
        assert_same_reply(&warm, &cold);
        assert_same_reply(&restarted, &cold);
    }
}

static void test_a_prompt_that_comes_again_needs_no_pass_before_its_first_token(void **state) {
    Path folder = scratch_path(*state == HYBRID ? "hybrid rows" : "plain rows");
    Request request = plain_request(tokens, 300, 4);
    request.marks = (int32_t[]){300 - HEADER};
    request.mark_count = 1;
    request.sampling.temperature = 2;
    request.logprobs = true;
    for (int life = 0; life < 2; life++) {
        Engine *engine = open_model(*state, (EngineOptions){.cache_folder = folder.text});
        if (life == 0) {
            reply_to(engine, request);
        }
        // The one row of the head is all that a reply of one token takes, whatever its seed.
        request.seed++;
        request.max_tokens = 1;
        int rows = spy_row_count();
        HeardReply first = reply_to(engine, request);
        assert_int_equal(spy_row_count() - rows, 1);
        assert_reuse(first, 299, life == 0 ? "from memory (the whole" : "from disk (the whole");

        request.max_tokens = 4;
        int steps = spy_step_count();
        HeardReply whole = reply_to(engine, request);
        assert_int_equal(whole.last_step - steps, 4);
        assert_int_equal(whole.ending.timings.cache_n + whole.ending.timings.prompt_n, 300);

        Request uncached = request;
        uncached.uncached = true;
        HeardReply cold = reply_to(engine, uncached);
        assert_same_reply(&whole, &cold);
        assert_memory_equal(first.logprobs, cold.logprobs, sizeof(Logprobs));
        spy_close(engine);
    }
}

typedef struct Quitter {
    Engine *engine;
    HeardReply replies[2];
} Quitter;

// The first step is another request's. Two arrive in it, and the later leaves once it has a token.
static bool arrive_and_quit(void *context, const Step *step) {
    (void)step;
    Quitter *quitter = context;
    for (int index = 0; spy_step_count() == 1 && index < 2; index++) {
        reply_start(quitter->engine, plain_request(tokens + index, 65, 20), &quitter->replies[index]);
    }
    if (quitter->replies[1].count > 0) {
        reply_cancel(quitter->engine, &quitter->replies[1]);
    }
    return true;
}

static void test_a_first_token_counts_as_reuse_if_its_request_leaves_at_once(void **state) {
    Path folder = scratch_path(*state == HYBRID ? "hybrid quitter" : "plain quitter");
    EngineOptions options = {.cache_folder = folder.text};
    Engine *engine = open_model(*state, options);
    HeardReply cold = ask(engine, 65, NULL, 0);
    reply_to(engine, plain_request(tokens + 1, 65, 1));
    spy_close(engine);

    Quitter quitter = {0};
    quitter.engine =
        spy_open(fixture_path("%s", (const char *)*state).text,
                 &(SpyOptions){.engine = options, .context = &quitter, .on_step = arrive_and_quit});
    reply_to(quitter.engine, plain_request(tokens + 2, 2, 1));
    spy_close(quitter.engine);
    assert_same_reply(&quitter.replies[0], &cold);
    assert_int_equal(quitter.replies[1].count, 1);
    assert_reuse(quitter.replies[1], 64, "from disk (the whole prompt was known), read 1 ");
}

static void test_the_next_turn_computes_only_what_is_new(void **state) {
    Engine *engine = open_model(*state, (EngineOptions){0});
    HeardReply reply = ask(engine, 300, (int32_t[]){300 - HEADER}, 1);
    memcpy(tokens + 300, reply.tokens, (size_t)reply.count * sizeof *tokens);
    assert_reuse(ask(engine, 400, NULL, 0), 300 + reply.count - 1, "the rest is new");

    // The template renders the reply in another way, as it does when it drops the thinking.
    tokens[298]++;
    assert_reuse(ask(engine, 400, NULL, 0), *state == HYBRID ? 300 - HEADER : 298,
                 "differs from the cache at token 298");
    spy_close(engine);
}

static void test_a_long_conversation_does_not_push_out_its_system_prompt(void **state) {
    (void)state;
    Engine *engine = open_model(HYBRID, (EngineOptions){.max_saved_states = 7});
    for (int length = 300; length < 1300; length += 100) {
        ask(engine, length, (int32_t[]){100, 210, length - 40, length - HEADER}, 4);
    }
    tokens[215]++;
    assert_int_equal(ask(engine, 300, NULL, 0).ending.timings.cache_n, 210);
    tokens[105]++;
    assert_int_equal(ask(engine, 300, NULL, 0).ending.timings.cache_n, 100);
    spy_close(engine);
}

static void test_a_state_is_saved_where_prompts_branch_and_within_long_ones(void **state) {
    (void)state;
    Engine *engine = open_model(HYBRID, (EngineOptions){0});
    ask(engine, LONG, NULL, 0);
    tokens[4500]++;
    assert_reuse(ask(engine, 4600, NULL, 0), 4096, "4500 match, but no later state was saved");
    tokens[4500]++;
    assert_reuse(ask(engine, 4600, NULL, 0), 4500, "differs from the cache at token 4500");
    spy_close(engine);
}

static void test_requests_that_share_a_cold_prefix_read_it_once(void **state) {
    Engine *engine = open_model(*state, (EngineOptions){0});
    HeardReply replies[4];
    for (int index = 0; index < 4; index++) {
        tokens[2000] = index;
        reply_start(engine, plain_request(tokens, 2010, 1), &replies[index]);
    }
    spy_close(engine);
    assert_in_range(spy_row_count(), 2000 + 4 * 10, 2000 + 4 * (10 + PAGE_TOKENS));
}

static void test_what_memory_has_lost_comes_from_the_disk(void **state) {
    Path folder = scratch_path("evicted");
    EngineOptions options = {.cache_folder = folder.text, .max_pages = 12};
    Engine *engine = open_model(*state, options);
    HeardReply cold = ask(engine, 321, NULL, 0);
    spy_close(engine);
    engine = open_model(*state, options);
    assert_reuse(ask(engine, 321, NULL, 0), 320, "from disk");
    assert_reuse(ask(engine, 321, NULL, 0), 320, "from memory");
    reply_to(engine, plain_request(tokens + 1, 380, 1));
    HeardReply again = ask(engine, 321, NULL, 0);
    assert_reuse(again, 320, "from disk");
    assert_same_reply(&again, &cold);
    spy_close(engine);
}

static void test_an_uncached_request_neither_takes_nor_leaves(void **state) {
    Engine *engine = open_model(*state, (EngineOptions){0});
    Request request = plain_request(tokens, 200, 5);
    request.uncached = true;
    reply_to(engine, request);
    assert_reuse(ask(engine, 200, NULL, 0), 0, "the rest is new");
    assert_reuse(reply_to(engine, request), 0, "asked for none");
    spy_close(engine);
}

// A step may be far larger than a ring, which then takes a prompt in several runs.
static void test_a_window_resumes_from_the_disk_in_a_ring_of_another_size(void **state) {
    (void)state;
    Path model = fixture_path("gemma4.gguf");
    Path folder = scratch_path("windows");
    random_tokens(1, tokens, LONG);
    Request request = plain_request(tokens, 1500, 20);
    request.logprobs = true;
    SpyOptions options = {.engine = {.cache_folder = folder.text}, .rows = 48};
    Engine *engine = spy_open(model.text, &options);
    HeardReply cold = reply_to(engine, request);
    spy_close(engine);

    options.rows = 4096;
    engine = spy_open(model.text, &options);
    HeardReply restarted = reply_to(engine, request);
    request.uncached = true;
    HeardReply in_long_runs = reply_to(engine, request);
    spy_close(engine);
    assert_reuse(restarted, 1499, "from disk");
    assert_same_reply(&restarted, &cold);
    assert_same_reply(&in_long_runs, &cold);
}

static uint64_t hash_first_unit(const Runtime *runtime, int layer, StoreKind kind, uint64_t hash) {
    assert_int_equal(runtime->description.layers[layer].kind, kind);
    Store *store = runtime->model_stores.stores[layer];
    uint8_t *bytes = must_allocate(store->unit_size, 1);
    Error error = {0};
    assert_succeeds(runtime->backend->ops->save_unit(runtime->backend, store, 0, bytes, &error), &error);
    hash = XXH3_64bits_withSeed(bytes, store->unit_size, hash);
    free(bytes);
    return hash;
}

// Its value depends on the kernels, so the recipe is what can be pinned. Entries on disk are named by it.
static void test_a_hybrids_fingerprint_takes_its_last_page_and_then_its_last_state(void **state) {
    (void)state;
    EngineOptions options = {.backend = BACKEND_CPU, .threads = 1};
    Runtime runtime = {0};
    Error error = {0};
    uint64_t fingerprint = 0;
    assert_succeeds(runtime_open_files(&runtime, fixture_path("%s", HYBRID).text, &options, &error) &&
                        runtime_load(&runtime, &options, &error) &&
                        fingerprint_arithmetic(&runtime, &fingerprint, &error),
                    &error);
    const char *kernels = runtime.backend->name;
    int last = runtime.description.layer_count - 1;
    uint64_t hash = XXH3_64bits(DUNLIN_VERSION, strlen(DUNLIN_VERSION));
    hash = XXH3_64bits_withSeed(kernels, strcspn(kernels, ","), hash);
    hash = hash_first_unit(&runtime, last, STORE_PAGES, hash);
    assert_int_equal(fingerprint, hash_first_unit(&runtime, last - 1, STORE_STATES, hash));
    runtime_close(&runtime);
}

#define ON_BOTH_MODELS(test)                                                                                 \
    cmocka_unit_test_prestate(test, (void *)HYBRID), cmocka_unit_test_prestate(test, (void *)PLAIN)

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH_MODELS(test_a_hit_equals_a_cold_run_around_the_edge_of_a_page),
        ON_BOTH_MODELS(test_a_prompt_that_comes_again_needs_no_pass_before_its_first_token),
        ON_BOTH_MODELS(test_a_first_token_counts_as_reuse_if_its_request_leaves_at_once),
        ON_BOTH_MODELS(test_the_next_turn_computes_only_what_is_new),
        cmocka_unit_test(test_a_long_conversation_does_not_push_out_its_system_prompt),
        cmocka_unit_test(test_a_state_is_saved_where_prompts_branch_and_within_long_ones),
        ON_BOTH_MODELS(test_requests_that_share_a_cold_prefix_read_it_once),
        ON_BOTH_MODELS(test_what_memory_has_lost_comes_from_the_disk),
        cmocka_unit_test(test_a_window_resumes_from_the_disk_in_a_ring_of_another_size),
        ON_BOTH_MODELS(test_an_uncached_request_neither_takes_nor_leaves),
        cmocka_unit_test(test_a_hybrids_fingerprint_takes_its_last_page_and_then_its_last_state),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
