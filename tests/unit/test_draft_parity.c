// DFlash 1 and 2 and the MTP head against the logits and the guesses that their references recorded.
//
// They run inside the engine, whose draws are replaced by the recorded sequence. So a draft's context comes
// from prompts, from checks whose guesses were rejected, and from the cache.
#include <stdlib.h>

#include "backend/noise.h"
#include "base/numbers.h"
#include "support/fixtures.h"
#include "support/spy.h"
#include "support/testing.h"

enum {
    VOCABULARY = 320,
    END_TOKEN = 310,
    LONGEST = 150,
    CYCLES = 8,
};

static const double EXACT_LIMIT = 1e-4;
static const double SHIPPED_LIMIT = 1e-2;

typedef struct Subject {
    const char *name;
    const char *files; // the draft's, or those of the model that has the head
    int guess_count;
    float logit_scale; // these two are applied after ranking, and so are not in the logits that the spy sees
    float logit_cap;
} Subject;

typedef struct Cycle {
    int32_t guesses[MOST_GUESSES];
    float logits[MOST_GUESSES][VOCABULARY];
    int row_count;
} Cycle;

typedef struct Trial {
    const Subject *subject;
    bool is_head;
    int32_t tokens[LONGEST];
    int lengths[CYCLES];
    Cycle expected[CYCLES];
    int cycle_count; // that are run

    int end;         // the place that gets the end token
    Cycle under_way; // the draft that the next check will be of
    Cycle seen[LONGEST + 1];
} Trial;

static void read_list(const Checkpoint *file, const char *key, int32_t *values, int wanted) {
    Error error;
    int count = 0;
    int64_t *stored = metadata_integers(checkpoint_metadata(file), key, &count, &error);
    assert_succeeds(stored, &error);
    assert_int_equal(count, wanted);
    for (int index = 0; index < count; index++) {
        values[index] = (int32_t)stored[index];
    }
    free(stored);
}

static Trial *read_trial(const Subject *subject) {
    Error error;
    Checkpoint *file = checkpoint_open(fixture_path("expected/%s.gguf", subject->name).text, NULL, &error);
    assert_succeeds(file, &error);
    Trial *trial = must_allocate(1, sizeof *trial);
    trial->subject = subject;
    trial->cycle_count = CYCLES;
    trial->is_head = text_starts_with(subject->name, "mtp");
    size_t count = (size_t)subject->guess_count;
    int32_t guesses[CYCLES * MOST_GUESSES];
    read_list(file, "expected.tokens", trial->tokens, LONGEST);
    read_list(file, "expected.lengths", trial->lengths, CYCLES);
    read_list(file, "expected.guesses", guesses, CYCLES * subject->guess_count);
    float *logits = checkpoint_floats(file, "logits", CYCLES * subject->guess_count * VOCABULARY, &error);
    assert_succeeds(logits, &error);
    for (size_t cycle = 0; cycle < CYCLES; cycle++) {
        memcpy(trial->expected[cycle].guesses, guesses + cycle * count, count * sizeof *guesses);
        memcpy(trial->expected[cycle].logits, logits + cycle * count * VOCABULARY,
               count * VOCABULARY * sizeof *logits);
    }
    free(logits);
    checkpoint_close(file);
    return trial;
}

// ---- Watching ----

static void on_output(void *context, const Sampling *sampling, const float *logits, int count,
                      int32_t *token) {
    (void)logits;
    (void)count;
    const Trial *trial = context;
    *token = END_TOKEN;
    for (int place = 0; place < trial->end; place++) {
        *token = sampling->noise_key == noise_key(0, 0, place) ? trial->tokens[place] : *token;
    }
}

static void on_draft_output(void *context, const Step *step, int output, const float *logits, int count) {
    (void)step;
    (void)output;
    Trial *trial = context;
    float cap = trial->subject->logit_cap;
    float *row = trial->under_way.logits[trial->under_way.row_count++ % MOST_GUESSES];
    for (int token = 0; token < count; token++) {
        row[token] = cap > 0 ? cap * tanhf(logits[token] * trial->subject->logit_scale / cap) : logits[token];
    }
}

static bool on_step(void *context, const Step *step) {
    Trial *trial = context;
    if (step->samplings != NULL && step->output_count > 1) {
        memcpy(trial->under_way.guesses, step->tokens + 1, (size_t)(step->row_count - 1) * sizeof(int32_t));
        trial->seen[step->runs->history + 1] = trial->under_way;
        trial->under_way.row_count = 0;
    }
    return true;
}

// ---- Running ----

static Engine *open_engine(Trial *trial, const char *path, SpyOptions options) {
    options.engine.draft =
        (DraftOptions){.model = trial->is_head ? NULL : path, .mtp = true, .checks_all = true};
    options.engine.max_context = 256;
    options.context = trial;
    options.on_output = on_output;
    options.on_draft_output = on_draft_output;
    options.on_step = on_step;
    return spy_open(trial->is_head ? path : fixture_path("qwen3_5.gguf").text, &options);
}

// A reply that has a cycle at each length from `first` to `last`.
static Ending follow(Engine *engine, Trial *trial, int first, int last) {
    trial->end = last;
    Request request = plain_request(trial->tokens, first - 1, last - first + trial->subject->guess_count + 2);
    request.ignore_eos = false;
    Ending ending = reply_to(engine, request).ending;
    spy_settle(engine);
    return ending;
}

// With rounding a close call may go the other way, and the head's later logits then follow another token.
static double worst_error(Trial *trial, bool exact) {
    double worst = 0;
    for (int index = 0; index < trial->cycle_count; index++) {
        const Cycle *expected = &trial->expected[index];
        const Cycle *seen = &trial->seen[trial->lengths[index]];
        assert_true(seen->row_count >= trial->subject->guess_count);
        for (int row = 0; row < trial->subject->guess_count; row++) {
            worst = fmax(worst, relative_error(seen->logits[row], expected->logits[row], VOCABULARY));
            if (exact) {
                assert_int_equal(seen->guesses[row], expected->guesses[row]);
            } else if (trial->is_head && seen->guesses[row] != expected->guesses[row]) {
                break;
            }
        }
    }
    memset(trial->seen, 0, sizeof trial->seen);
    return worst;
}

// Each prompt resumes from the one before.
static double error_over_prompts(Trial *trial, const char *path, const TestBackend *backend, bool exact) {
    Engine *engine = open_engine(trial, path, (SpyOptions){.backend = backend, .exact = exact});
    for (int index = 0; index < trial->cycle_count; index++) {
        Ending ending = follow(engine, trial, trial->lengths[index], trial->lengths[index]);
        assert_true(index == 0 || ending.timings.cache_n >= trial->lengths[index - 1] - 2);
    }
    spy_close(engine);
    return worst_error(trial, exact);
}

static Path path_of(const Trial *trial, const char *ending) {
    return fixture_path("%s%s", trial->subject->files, ending);
}

static void test_everywhere(void **state) {
    Trial *trial = read_trial(*state);
    TestBackend backends[TEST_BACKEND_LIMIT];
    int count = test_backends_list(backends);
    assert_true(count > 0);
    bool within = true;
    for (const TestBackend *backend = backends; backend < backends + count; backend++) {
        trial->cycle_count = backend->device == TEST_LOCKSTEP ? 1 : CYCLES;
        double exact = error_over_prompts(trial, path_of(trial, "").text, backend, true);
        double shipped = error_over_prompts(trial, path_of(trial, ".gguf").text, backend, false);
        print_message("%-16s exact %.1e, as shipped %.1e\n", backend->name, exact, shipped);
        within = within && exact < EXACT_LIMIT && shipped < SHIPPED_LIMIT;
    }
    free(trial);
    assert_true(within);
}

static void test_over_one_long_reply(void **state) {
    Trial *trial = read_trial(*state);
    Engine *engine = open_engine(trial, path_of(trial, ".gguf").text, (SpyOptions){.exact = true});
    follow(engine, trial, 2, LONGEST);
    spy_close(engine);
    assert_true(worst_error(trial, true) < EXACT_LIMIT);
    free(trial);
}

static void test_after_each_restart(void **state) {
    Trial *trial = read_trial(*state);
    Path folder = scratch_path(trial->subject->name);
    for (int index = 0; index < CYCLES; index++) {
        SpyOptions options = {.engine.cache_folder = folder.text, .exact = true};
        Engine *engine = open_engine(trial, path_of(trial, ".gguf").text, options);
        Ending ending = follow(engine, trial, trial->lengths[index], trial->lengths[index]);
        assert_true(index < CYCLES - 1 || ending.reuse.source == REUSE_DISK);
        spy_close(engine);
    }
    assert_true(worst_error(trial, true) < EXACT_LIMIT);
    free(trial);
}

static void test_a_draft_may_bring_the_embedding_of_its_mask(void **state) {
    Trial *trial = read_trial(*state);
    Json *config = fixture_config("dflash1");
    assert_true(json_adopt(json_member(config, "dflash_config"), "mask_token_id", json_object_new_int(0)));
    assert_true(error_over_prompts(trial, fixture_copy("dflash1", config, NULL, NULL).text, NULL, true) <
                EXACT_LIMIT);
    free(trial);
}

// Only in exact arithmetic: rounding may hand a close call to another expert.
static void test_a_head_with_experts(void **state) {
    Trial *trial = read_trial(*state);
    assert_true(error_over_prompts(trial, path_of(trial, "").text, NULL, true) < EXACT_LIMIT);
    assert_true(error_over_prompts(trial, path_of(trial, ".gguf").text, NULL, true) < EXACT_LIMIT);
    free(trial);
}

int main(void) {
    static Subject subjects[] = {
        {"dflash1", "dflash1", 15, 0.5F, 4}, {"dflash2", "dflash2", 7, 1, 0}, {"mtp", "qwen3_5", 4, 1, 0}};
    static Subject mixture = {"mtp_moe", "qwen3_5_moe", 4, 1, 0};
    const struct CMUnitTest others[] = {
        cmocka_unit_test_prestate(test_a_draft_may_bring_the_embedding_of_its_mask, &subjects[0]),
        cmocka_unit_test_prestate(test_a_head_with_experts, &mixture),
    };
    int failures = cmocka_run_group_tests(others, NULL, NULL);
    for (Subject *subject = subjects; subject < subjects + COUNT_OF(subjects); subject++) {
        const struct CMUnitTest tests[] = {
            cmocka_unit_test_prestate(test_everywhere, subject),
            cmocka_unit_test_prestate(test_over_one_long_reply, subject),
            cmocka_unit_test_prestate(test_after_each_restart, subject),
        };
        failures += cmocka_run_group_tests_name(subject->name, tests, NULL, NULL);
    }
    return failures;
}
