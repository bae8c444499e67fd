// Random arrivals, cancellations, evictions and restarts change no reply.
//
// Tokens alone would hide a small error, so every row of logits is compared with the one that the request got
// alone on a cold engine. On a processor they are the same bits. On a GPU that holds for uncached requests,
// and the others are held to a tolerance, on the cold run's tokens.
//
//     test_engine_property [SEEDS]
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/noise.h"
#include "base/numbers.h"
#include "base/random.h"
#include "support/fixtures.h"
#include "support/sights.h"
#include "support/spy.h"
#include "support/testing.h"

enum {
    CONTEXT = 384,
    VOCABULARY = 320,
    MOST_ASKS = 24,
    TURN = 70, // the most tokens that a message or a usual reply adds
    MOST_REPLY = 240,
    MOST_ARRIVALS = 20, // in one life of an engine
    LIVES = 3,
    // Each life opens with these asks, so that nothing rests on luck: a short reply, with which it also
    // closes and which hits both tiers, and two long ones that cannot both fit the smallest memory.
    OPENERS = 3,
    SIGHTS = 4,         // media, of which the first two have the same tokens
    FIRST_MARKER = 315, // of the tokens that stand for media, or around them
};

static const double GPU_HIT_TOLERANCE = 2e-2;
static int seed_count = 3;

// A medium, with the tokens that stand for it.
typedef struct Sight {
    Medium *medium;
    int32_t tokens[TURN];
    int count;
} Sight;

typedef struct Ask {
    int32_t tokens[CONTEXT];
    int32_t marks[3];
    Medium *media[CONTEXT];
    int medium_ends[CONTEXT];
    int medium_count;
    Request request;
    HeardReply cold;
    float logits[MOST_REPLY][VOCABULARY];
    int32_t drawn[MOST_REPLY];
} Ask;

typedef struct Arrival {
    const Ask *ask;
    HeardReply reply;
    bool cancelled;
} Arrival;

typedef struct Tally {
    int sources[3];
    int cancelled;
    int recomputed; // runs of several generated rows: a sequence that had lost its pages
    int mixed_steps;
    int embedded_steps; // of those
} Tally;

typedef struct World {
    const char *model;
    TestBackend backend;
    KvFormat kv_format;
    Random random;
    Sight sights[SIGHTS]; // if the model has eyes
    Ask asks[MOST_ASKS];
    int ask_count;
    int arrival_goal;
    int longest_reply;
    bool recording;

    Engine *engine;
    Arrival arrivals[MOST_ARRIVALS];
    int arrival_count;
    Tally tally;
    double worst_error;
} World;

// ---- Watching the logits ----

static void compare_row(World *world, const Ask *ask, int index, const float *logits, int32_t *token) {
    if (world->backend.device == TEST_PROCESSOR || ask->request.uncached) {
        const void *bits = logits;
        spy_expect(memcmp(bits, (const void *)ask->logits[index], sizeof ask->logits[index]) == 0,
                   "logits have the bits of a cold run");
        return;
    }
    world->worst_error = fmax(world->worst_error, relative_error(logits, ask->logits[index], VOCABULARY));
    *token = ask->drawn[index];
}

// Each ask has a seed of its own, so the noise tells which token of which ask this is.
static void on_output(void *context, const Sampling *sampling, const float *logits, int count,
                      int32_t *token) {
    World *world = context;
    spy_expect(count == VOCABULARY, "the fixture's vocabulary is known");
    for (Ask *ask = world->asks; ask < world->asks + world->ask_count; ask++) {
        const Request *request = &ask->request;
        for (int index = 0; index < request->max_tokens; index++) {
            if (sampling->noise_key != noise_key(request->seed, 0, request->token_count + index)) {
                continue;
            }
            if (world->recording) {
                memcpy(ask->logits[index], logits, sizeof ask->logits[index]);
                ask->drawn[index] = *token;
            } else {
                compare_row(world, ask, index, logits, token);
            }
            return;
        }
    }
    spy_expect(false, "the noise is keyed by the seed and the place");
}

// ---- Conversations ----

static int pick(World *world, int bound) {
    return random_below(&world->random, bound);
}

static void paint_sights(World *world) {
    Engine *engine =
        spy_open(fixture_path("%s", world->model).text, &(SpyOptions){.engine.max_context = CONTEXT});
    const Senses *senses = engine_senses(engine);
    for (int index = 0; index < SIGHTS && senses->count > 0; index++) {
        Sight *sight = &world->sights[index];
        bool is_video = index == SIGHTS - 1 && senses->all[0]->placeholders[MEDIUM_VIDEO] != NULL;
        sight->medium = paint_medium(index < 2 ? 90 : 16, index < 2 ? 20 : 47, is_video ? 3 : 0, index);
        int32_t tokens[CONTEXT];
        sight->count = write_medium_tokens(engine, sight->medium, tokens);
        assert_in_range(sight->count, 2, COUNT_OF(sight->tokens));
        memcpy(sight->tokens, tokens, (size_t)sight->count * sizeof *tokens);
    }
    spy_close(engine);
}

// Takes over the media within the first `length` tokens, and may swap one for its like. What is left of a
// medium that was cut becomes text.
static void inherit_media(World *world, Ask *ask, const Ask *earlier, int length) {
    for (int index = 0; index < earlier->medium_count && earlier->medium_ends[index] <= length; index++) {
        bool swaps = earlier->media[index] == world->sights[0].medium && pick(world, 3) == 0;
        ask->media[index] = swaps ? world->sights[1].medium : earlier->media[index];
        ask->medium_ends[ask->medium_count++] = earlier->medium_ends[index];
    }
    int start = ask->medium_count > 0 ? ask->medium_ends[ask->medium_count - 1] : 0;
    for (int index = start; index < length && world->sights[0].medium != NULL; index++) {
        ask->tokens[index] %= FIRST_MARKER;
    }
}

// Puts a medium somewhere among the tokens from `start` to `end`, if it fits.
static void add_sight(World *world, Ask *ask, int start, int end) {
    const Sight *sight = &world->sights[pick(world, SIGHTS)];
    if (sight->count <= end - start) {
        start += pick(world, end - start - sight->count + 1);
        memcpy(ask->tokens + start, sight->tokens, (size_t)sight->count * sizeof(int32_t));
        ask->media[ask->medium_count] = sight->medium;
        ask->medium_ends[ask->medium_count++] = start + sight->count;
    }
}

// A new conversation, the next turn of one, an edit of one, or the same prompt again. Returns its length.
static int write_prompt(World *world, Ask *ask) {
    bool opener = ask < world->asks + OPENERS;
    int kind = opener ? 0 : pick(world, 6);
    const Ask *earlier = &world->asks[kind > 0 ? pick(world, (int)(ask - world->asks)) : 0];
    int length = 0;
    if (kind > 0) {
        length = earlier->request.token_count;
        memcpy(ask->tokens, earlier->tokens, sizeof ask->tokens);
        ask->marks[0] = earlier->marks[0];
    }
    if (kind == 1) {
        memcpy(ask->marks, earlier->marks, sizeof ask->marks);
        inherit_media(world, ask, earlier, length);
        return length;
    }
    if (kind == 2 || length + earlier->cold.count > CONTEXT - 2 * TURN) {
        length = pick(world, min_int(length, CONTEXT - 2 * TURN) + 1);
    } else if (kind > 2) {
        memcpy(ask->tokens + length, earlier->cold.tokens, (size_t)earlier->cold.count * sizeof(int32_t));
        length += earlier->cold.count;
    }
    inherit_media(world, ask, earlier, length);
    ask->marks[1] = length;
    int added = opener ? TURN : 1 + pick(world, kind == 0 ? 2 * TURN : TURN - 1);
    // Lengths at and around the edge of a page are where mistakes live.
    if (pick(world, 3) == 0 && added > PAGE_TOKENS + 1) {
        added -= (length + added) % PAGE_TOKENS + pick(world, 3) - 1;
    }
    random_tokens(random_next(&world->random), ask->tokens + length, added);
    if (world->sights[0].medium != NULL) {
        add_sight(world, ask, length, length + added);
    }
    ask->marks[0] = kind == 0 ? added / 2 : ask->marks[0];
    ask->marks[2] = length + added - pick(world, 5);
    return length + added;
}

static SpyOptions spy_options(World *world) {
    return (SpyOptions){
        .engine = {.max_context = CONTEXT, .kv_format = world->kv_format},
        .backend = &world->backend,
        .rows = 192,
        .context = world,
        .on_output = on_output,
    };
}

static void add_ask(World *world) {
    Ask *ask = &world->asks[world->ask_count];
    *ask = (Ask){0};
    int length = write_prompt(world, ask);
    Request *request = &ask->request;
    // Some replies are long, so that pages run out under them.
    int reply =
        1 + pick(world, pick(world, 3) == 0 ? world->longest_reply : min_int(world->longest_reply, TURN));
    *request = plain_request(ask->tokens, length, min_int(reply, CONTEXT - length));
    request->media = ask->media;
    request->medium_count = ask->medium_count;
    request->marks = ask->marks;
    request->mark_count = pick(world, 4) > 0 ? 3 : 0;
    request->seed = (uint64_t)++world->ask_count;
    request->ignore_eos = pick(world, 2);
    request->uncached = ask > world->asks && pick(world, 6) == 0;
    request->logprobs = world->backend.device == TEST_PROCESSOR || request->uncached;
    request->alternatives = world->ask_count % (REQUEST_MAX_ALTERNATIVES + 1);
    if (pick(world, 3) > 0) {
        request->sampling = (SamplingSettings){1.5F, 40, 0.95F, 0.01F, 1.1F, 0.3F, 0.1F};
    }
    if (ask < world->asks + OPENERS) {
        request->max_tokens = ask == world->asks ? 8 : world->longest_reply;
        request->ignore_eos = true;
    }
    SpyOptions options = spy_options(world);
    Engine *engine = spy_open(fixture_path("%s", world->model).text, &options);
    ask->cold = reply_to(engine, *request);
    spy_close(engine);
}

// ---- Lives ----

static void arrive(World *world) {
    int number = world->arrival_count < OPENERS ? world->arrival_count : pick(world, world->ask_count);
    Arrival *arrival = &world->arrivals[world->arrival_count++];
    *arrival = (Arrival){.ask = &world->asks[number]};
    reply_start(world->engine, arrival->ask->request, &arrival->reply);
}

static bool on_step(void *context, const Step *step) {
    World *world = context;
    const Run *first = &step->runs[0];
    world->tally.mixed_steps += first->kind != step->runs[step->run_count - 1].kind;
    world->tally.embedded_steps +=
        step->embeddings != NULL && first->kind != step->runs[step->run_count - 1].kind;
    for (const Run *run = first; run < first + step->run_count; run++) {
        world->tally.recomputed += run->kind == RUN_GENERATED && run->row_count > 5;
    }
    while (world->arrival_count < world->arrival_goal && pick(world, 5) == 0) {
        arrive(world);
    }
    if (pick(world, 50) == 0) {
        Arrival *arrival = &world->arrivals[pick(world, world->arrival_count)];
        arrival->cancelled = true;
        reply_cancel(world->engine, &arrival->reply);
    }
    return true;
}

static void check_arrival(World *world, const Arrival *arrival) {
    const HeardReply *reply = &arrival->reply;
    const HeardReply *cold = &arrival->ask->cold;
    assert_true(reply->ended);
    world->tally.sources[reply->ending.reuse.source]++;
    if (reply->ending.reason == END_CANCELLED) {
        assert_true(arrival->cancelled);
        assert_in_range(reply->count, 0, cold->count);
        assert_memory_equal(reply->tokens, cold->tokens, (size_t)reply->count * sizeof(int32_t));
        world->tally.cancelled++;
        return;
    }
    assert_same_reply(reply, cold);
    const Timings *timings = &reply->ending.timings;
    assert_int_equal(timings->cache_n + timings->prompt_n, arrival->ask->request.token_count);
}

static void live(World *world, const char *folder, bool cramped) {
    SpyOptions options = spy_options(world);
    options.on_step = on_step;
    options.rows = world->backend.device == TEST_PROCESSOR ? 24 + pick(world, 100) : 80 + pick(world, 100);
    options.generated_rows = 8 + pick(world, 9);
    options.engine.threads = 1 + pick(world, 2);
    options.engine.max_sequences = 2 + pick(world, 5);
    options.engine.max_pages = CONTEXT / PAGE_TOKENS + (cramped ? 0 : pick(world, 40));
    options.engine.max_saved_states = 2 + pick(world, 6);
    options.engine.cache_folder = folder;
    options.engine.max_cache_disk = pick(world, 3) == 0 ? 600 << 10 : 0;
    world->engine = spy_open(fixture_path("%s", world->model).text, &options);
    world->arrival_count = 0;
    while (world->arrival_count < world->arrival_goal) {
        arrive(world);
        spy_settle(world->engine);
    }
    for (int repeat = 0; repeat < 2; repeat++) {
        check_arrival(world, &(Arrival){world->asks, reply_to(world->engine, world->asks->request), false});
    }
    spy_close(world->engine);
    for (int index = 0; index < world->arrival_count; index++) {
        check_arrival(world, &world->arrivals[index]);
    }
}

static void test_world(void **state) {
    World *world = *state;
    bool slow = world->backend.device == TEST_LOCKSTEP;
    paint_sights(world);
    world->arrival_goal = slow ? MOST_ARRIVALS / 3 : MOST_ARRIVALS;
    world->longest_reply = slow ? 8 : MOST_REPLY;
    for (int seed = 1; seed <= (slow ? divide_up(seed_count, 3) : seed_count); seed++) {
        world->random.state = (uint64_t)seed;
        world->ask_count = 0;
        world->recording = true;
        while (world->ask_count < (slow ? MOST_ASKS / 4 : MOST_ASKS)) {
            add_ask(world);
        }
        world->recording = false;
        // All worlds share one folder, as the models and back ends of one user do.
        for (int life = 0; life < (slow ? LIVES - 1 : LIVES); life++) {
            live(world, scratch_path("cache").text, life != 1);
        }
    }
    const Tally *tally = &world->tally;
    print_message("cold %d, from memory %d, from disk %d, cancelled %d, recomputed %d, worst error %.2g\n",
                  tally->sources[REUSE_NONE], tally->sources[REUSE_MEMORY], tally->sources[REUSE_DISK],
                  tally->cancelled, tally->recomputed, world->worst_error);
    assert_true(world->worst_error < GPU_HIT_TOLERANCE);
    assert_true(tally->sources[REUSE_MEMORY] > 0 && tally->sources[REUSE_DISK] > 0 && tally->mixed_steps > 0);
    assert_true(slow || (tally->cancelled > 0 && tally->recomputed > 0));
    assert_true(world->sights[0].medium == NULL || tally->embedded_steps > 0);
    for (int index = 0; index < SIGHTS; index++) {
        medium_release(world->sights[index].medium);
    }
}

// Arguments: the number of seeds, and the whole path of a model to take instead of the fixtures.
int main(int argc, char **argv) {
    seed_count = argc > 1 ? (int)strtol(argv[1], NULL, 10) : seed_count;
    static const struct {
        const char *model;
        KvFormat kv_format;
    } cases[] = {
        {"qwen3_5.gguf", KV_F16}, {"eyes/qwen", KV_F16},     {"qwen4_exp.gguf", KV_F16},
        {"llama.gguf", KV_F16},   {"qwen3_5.gguf", KV_INT8}, {"gemma4.gguf", KV_F16},
        {"eyes/gemma", KV_F16},   {"eyes/idefics", KV_F16},
    };
    TestBackend backends[TEST_BACKEND_LIMIT];
    int backend_count = test_backends_list(backends);
    int failures = 0;
    for (int index = 0; index < backend_count; index++) {
        // The engine treats all instruction sets alike, so the last will do.
        if (index + 1 < backend_count && backends[index + 1].device == TEST_PROCESSOR) {
            continue;
        }
        size_t case_count = backends[index].device == TEST_LOCKSTEP || argc > 2 ? 1 : COUNT_OF(cases);
        for (size_t number = 0; number < case_count; number++) {
            World *world = must_allocate(1, sizeof *world);
            world->model = argc > 2 ? argv[2] : cases[number].model;
            world->kv_format = cases[number].kv_format;
            world->backend = backends[index];
            char name[256];
            (void)snprintf(name, sizeof name, "%s/%s%s", world->backend.name, world->model,
                           world->kv_format == KV_INT8 ? "/int8" : "");
            const struct CMUnitTest tests[] = {
                {.name = name, .test_func = test_world, .initial_state = world}};
            failures += cmocka_run_group_tests(tests, NULL, NULL);
            free(world);
        }
    }
    return failures;
}
