// Each eye against transformers, from pixels on: see tests/fixtures/record_eyes.py.
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/numbers.h"
#include "base/thread.h"
#include "support/fixtures.h"
#include "support/sights.h"
#include "support/spy.h"
#include "support/testing.h"

enum {
    HIDDEN = 64,
    VOCABULARY = 320,
    PICTURE_TOKENS = 96, // more than the fixtures' own settings allow
    MOST_NUMBERS = 256,
    MOST_MEDIA = 3,
};

// Of the worst row. A processor keeps keys and values in f16, and a GPU also multiplies in bf16.
static const double EXACT_TOLERANCE = 2e-5;
static const double PROCESSOR_TOLERANCE = 3e-3;
static const double GPU_TOLERANCE = 2e-2;

static const char *const EYES[] = {"qwen", "gemma", "idefics"};

typedef struct Numbers {
    int32_t values[MOST_NUMBERS];
    int count;
} Numbers;

// A model's senses, and what was recorded of it.
typedef struct Subject {
    Checkpoint *checkpoint;
    Tokenizer *tokenizer;
    Senses senses;
    const Senses *judge; // if not NULL, these lay media out instead
    Checkpoint *expected;
    Medium *media[MOST_MEDIA];
    int medium_count;
} Subject;

static Numbers read_numbers(const Subject *subject, const char *key) {
    Error error;
    Numbers numbers = {0};
    int64_t *values = metadata_integers(checkpoint_metadata(subject->expected), key, &numbers.count, &error);
    assert_succeeds(values, &error);
    assert_in_range(numbers.count, 1, MOST_NUMBERS);
    for (int index = 0; index < numbers.count; index++) {
        numbers.values[index] = (int32_t)values[index];
    }
    free(values);
    return numbers;
}

static Medium *paint_listed(const Numbers *sizes, int index) {
    const int32_t *size = sizes->values + (ptrdiff_t)3 * index;
    return paint_medium(size[0], size[1], size[2], 0);
}

static Subject open_subject(const char *name, const char *model, const char *mmproj, int picture_tokens) {
    Error error;
    Subject subject = {.checkpoint = checkpoint_open(model, NULL, &error)};
    assert_succeeds(subject.checkpoint, &error);
    subject.tokenizer = tokenizer_load_folder(fixture_path("eyes/%s", name).text, &error);
    assert_succeeds(subject.tokenizer, &error);
    SenseSource source = {subject.checkpoint, subject.tokenizer, HIDDEN, VOCABULARY, picture_tokens};
    assert_succeeds(senses_open(&subject.senses, source, mmproj, &error), &error);
    subject.expected = checkpoint_open(fixture_path("eyes/%s-expected.gguf", name).text, NULL, &error);
    assert_succeeds(subject.expected, &error);
    Numbers sizes = read_numbers(&subject, "expected.media");
    for (; subject.medium_count < sizes.count / 3; subject.medium_count++) {
        subject.media[subject.medium_count] = paint_listed(&sizes, subject.medium_count);
    }
    return subject;
}

static Subject open_folder(const char *name, int picture_tokens) {
    return open_subject(name, fixture_path("eyes/%s", name).text, NULL, picture_tokens);
}

static void close_subject(Subject *subject) {
    for (int index = 0; index < subject->medium_count; index++) {
        medium_release(subject->media[index]);
    }
    senses_close(&subject->senses);
    tokenizer_free(subject->tokenizer);
    checkpoint_close(subject->checkpoint);
    checkpoint_close(subject->expected);
}

static double row_error(const Subject *subject, const char *tensor, int row, const float *actual) {
    float expected[VOCABULARY];
    const Weights *rows = &checkpoint_find(subject->expected, tensor)->weights;
    assert_in_range(row, 0, rows->rows - 1);
    weights_decode_row(rows, row, expected);
    return relative_error(actual, expected, (size_t)rows->columns);
}

static MediumLayout must_lay_out(const Subject *subject, const Medium *medium) {
    Error error;
    MediumLayout layout = {0};
    assert_succeeds(
        senses_lay_out(subject->judge != NULL ? subject->judge : &subject->senses, medium, &layout, &error),
        &error);
    return layout;
}

static double tolerance(const TestBackend *backend, bool exact) {
    double shipped = backend->device == TEST_PROCESSOR ? PROCESSOR_TOLERANCE : GPU_TOLERANCE;
    return exact ? EXACT_TOLERANCE : shipped;
}

// ---- Layouts ----

static void test_prompts_have_the_processors_tokens(void **state) {
    (void)state;
    for (size_t eye = 0; eye < COUNT_OF(EYES); eye++) {
        Error error;
        Subject subject = open_folder(EYES[eye], PICTURE_TOKENS);
        const char *text = metadata_text(checkpoint_metadata(subject.expected), "expected.text", &error);
        TokenList tokens =
            tokens_with_media(&subject.senses, subject.tokenizer, text, subject.media, subject.medium_count);
        Numbers expected = read_numbers(&subject, "expected.tokens");
        assert_int_equal(tokens.count, expected.count);
        assert_memory_equal(tokens.ids, expected.values, (size_t)tokens.count * sizeof(int32_t));
        token_list_free(&tokens);
        close_subject(&subject);
    }
}

static void test_media_of_any_size_come_to_the_processors_counts(void **state) {
    (void)state;
    for (size_t eye = 0; eye < COUNT_OF(EYES); eye++) {
        Subject subject = open_folder(EYES[eye], PICTURE_TOKENS);
        Numbers sizes = read_numbers(&subject, "expected.sizes");
        Numbers counts = read_numbers(&subject, "expected.counts");
        for (int index = 0; index < counts.count; index++) {
            Medium *medium = paint_listed(&sizes, index);
            const char *placeholder = subject.senses.all[0]->placeholders[medium->kind];
            TokenList tokens = tokens_with_media(&subject.senses, subject.tokenizer, placeholder, &medium, 1);
            int markers = strcmp(EYES[eye], "qwen") == 0 ? 2 : 0; // which its template writes
            if (tokens.count + markers != counts.values[index]) {
                fail_test("%s: %d x %d x %d has %d tokens, not %d", EYES[eye], medium->width, medium->height,
                          medium->frame_count, tokens.count + markers, counts.values[index]);
            }
            token_list_free(&tokens);
            medium_release(medium);
        }
        close_subject(&subject);
    }
}

static void test_no_picture_or_frame_has_more_tokens_than_allowed(void **state) {
    (void)state;
    for (int limit = 4; limit < 40; limit += 5) {
        Subject subjects[] = {open_folder("qwen", limit), open_folder("idefics", limit)};
        for (int width = 1; width < 900; width += width / 2 + 1) {
            for (int height = 5; height < 200; height *= 2) {
                Medium picture = {.kind = MEDIUM_PICTURE, .width = width, .height = height, .frame_count = 1};
                Medium video = {MEDIUM_VIDEO, width, height, .frame_count = 1, .times = (double[]){0}};
                MediumLayout layouts[] = {must_lay_out(&subjects[0], &picture),
                                          must_lay_out(&subjects[0], &video),
                                          must_lay_out(&subjects[1], &picture)};
                for (size_t index = 0; index < COUNT_OF(layouts); index++) {
                    assert_in_range(layouts[index].row_count, 1, limit);
                    layout_free(&layouts[index]);
                }
            }
        }
        close_subject(&subjects[0]);
        close_subject(&subjects[1]);
    }
}

static void test_what_an_eye_cannot_take_is_refused(void **state) {
    (void)state;
    Error error;
    MediumLayout layout = {0};
    Subject subject = open_folder("qwen", PICTURE_TOKENS);
    Medium thread = {.kind = MEDIUM_PICTURE, .width = 402, .height = 2, .frame_count = 1};
    assert_false(senses_lay_out(&subject.senses, &thread, &layout, &error));
    assert_message_has(&error, "over 200 times");
    assert_null(senses_find(&subject.senses, MEDIUM_SOUND, &error));
    assert_message_has(&error, "takes no sound");
    close_subject(&subject);
}

typedef struct Loading {
    Sense *sense;
    Backend *backend;
    Error error;
    bool succeeded;
    atomic_bool has_ended;
} Loading;

static void *load_sense(void *context) {
    Loading *loading = context;
    loading->succeeded = loading->sense->load(loading->sense, loading->backend, &loading->error);
    atomic_store_explicit(&loading->has_ended, true, memory_order_relaxed);
    return NULL;
}

// Nothing orders the two threads, so ThreadSanitizer sees any conflict between them.
static void test_a_picture_is_laid_out_while_the_eye_loads(void **state) {
    (void)state;
    for (size_t eye = 0; eye < COUNT_OF(EYES); eye++) {
        Error error;
        Subject subject = open_folder(EYES[eye], PICTURE_TOKENS);
        MediumLayout before = must_lay_out(&subject, subject.media[0]);
        Loading loading = {.sense = subject.senses.all[0]};
        BackendOptions options = {.limits = loading.sense->limits, .pool = pool_create(1, &error)};
        loading.backend = test_backend_open(&(TestBackend){.device = TEST_PROCESSOR}, &options, &error);
        pthread_t loader;
        assert_succeeds(loading.backend && thread_start(&loader, load_sense, &loading, &error), &error);
        do {
            MediumLayout during = must_lay_out(&subject, subject.media[0]);
            assert_string_equal(buffer_text(&during.text), buffer_text(&before.text));
            layout_free(&during);
        } while (!atomic_load_explicit(&loading.has_ended, memory_order_relaxed));
        pthread_join(loader, NULL);
        assert_succeeds(loading.succeeded, &loading.error);
        layout_free(&before);
        close_subject(&subject);
        backend_close(loading.backend);
        pool_free(options.pool);
    }
}

// ---- Rows ----

// Of the media from `first` on, whose rows are the last that were recorded.
static double worst_row(Subject *subject, int first, const TestBackend *listed, bool exact) {
    atomic_bool abandon = false;
    Error error;
    Sense *sense = senses_find(&subject->senses, MEDIUM_PICTURE, &error);
    assert_succeeds(sense, &error);
    BackendOptions options = {
        .limits = sense->limits, .pool = pool_create(2, &error), .exact = exact, .rounds_inputs = true};
    Backend *backend = test_backend_open(listed, &options, &error);
    assert_succeeds(backend && sense->load(sense, backend, &error), &error);
    assert_in_range(backend->held_size, 1,
                    sense->size - (listed->device != TEST_PROCESSOR ? sense->gpu_saving : 0));
    double worst = 0;
    int end = checkpoint_find(subject->expected, "rows")->weights.rows;
    for (int index = subject->medium_count - 1; index >= first; index--) {
        MediumLayout layout = must_lay_out(subject, subject->media[index]);
        float *rows = must_allocate((size_t)layout.row_count, HIDDEN * sizeof(float));
        assert_succeeds(sense->encode(sense, subject->media[index], &layout, &abandon, rows, &error), &error);
        end -= layout.row_count;
        for (int row = 0; row < layout.row_count; row++) {
            worst = fmax(worst, row_error(subject, "rows", end + row, rows + (ptrdiff_t)row * HIDDEN));
        }
        free(rows);
        layout_free(&layout);
    }
    assert_true(first > 0 || end == 0);
    backend_close(backend);
    pool_free(options.pool);
    return worst;
}

static void test_rows_on_every_back_end(void **state) {
    (void)state;
    TestBackend backends[TEST_BACKEND_LIMIT];
    int count = test_backends_list(backends);
    for (size_t eye = 0; eye < COUNT_OF(EYES); eye++) {
        Subject subject = open_folder(EYES[eye], PICTURE_TOKENS);
        for (const TestBackend *backend = backends; backend < backends + count; backend++) {
            int first = backend->device == TEST_LOCKSTEP ? 1 : 0;
            double exact = worst_row(&subject, first, backend, true);
            double shipped = worst_row(&subject, first, backend, false);
            print_message("%s on %s: exact %.2g, shipped %.2g\n", EYES[eye], backend->name, exact, shipped);
            assert_true(exact < tolerance(backend, true) && shipped < tolerance(backend, false));
        }
        close_subject(&subject);
    }
}

static void assert_rows_are_exact(Subject *subject) {
    TestBackend backends[TEST_BACKEND_LIMIT];
    assert_true(test_backends_list(backends) > 0);
    assert_true(worst_row(subject, 0, backends, true) < EXACT_TOLERANCE);
}

static void test_mmproj_files_give_the_same_rows(void **state) {
    (void)state;
    for (size_t eye = 1; eye < COUNT_OF(EYES); eye++) {
        Subject subject =
            open_subject(EYES[eye], fixture_path("eyes/%s", EYES[eye]).text,
                         fixture_path("eyes/%s-gguf/mmproj.gguf", EYES[eye]).text, PICTURE_TOKENS);
        assert_rows_are_exact(&subject);
        close_subject(&subject);
    }
    // Qwen's has no bounds on the area, so the media get the sizes that the folder's settings give them.
    Subject folder = open_folder("qwen", PICTURE_TOKENS);
    Subject subject =
        open_subject("qwen", fixture_path("eyes/qwen-gguf/model.gguf").text, NULL, PICTURE_TOKENS);
    subject.judge = &folder.senses;
    assert_rows_are_exact(&subject);
    close_subject(&subject);
    close_subject(&folder);
}

// MLX renames the tower, and keeps a kernel's channels innermost.
static void convert_as_mlx(TensorCopy *tensor, const void *context) {
    (void)context;
    if (text_starts_with(tensor->name, "model.visual.")) {
        memcpy(tensor->name, "vision_tower.", strlen("model.visual."));
    }
    if (tensor->rank == 5) {
        int taps = tensor->shape[2] * tensor->shape[3] * tensor->shape[4];
        int count = tensor->shape[0] * taps * PICTURE_CHANNELS;
        float *turned = must_allocate((size_t)count, sizeof(float));
        for (int index = 0; index < count; index++) {
            int kernel = index / (taps * PICTURE_CHANNELS);
            turned[(kernel * taps + index % taps) * PICTURE_CHANNELS + index / taps % PICTURE_CHANNELS] =
                tensor->values[index];
        }
        free(tensor->values);
        tensor->values = turned;
        memmove(tensor->shape + 1, tensor->shape + 2, 3 * sizeof(int));
        tensor->shape[4] = PICTURE_CHANNELS;
    }
}

static Subject open_qwen_copy(Json *config, TensorEdit *edit) {
    Error error;
    Path folder = fixture_copy("eyes/qwen", config, edit, NULL);
    static const char *const FILES[] = {"preprocessor_config.json", "video_preprocessor_config.json"};
    for (size_t index = 0; index < COUNT_OF(FILES); index++) {
        Buffer text = {0};
        assert_succeeds(file_read(fixture_path("eyes/qwen/%s", FILES[index]).text, &text, &error), &error);
        Path copy = fixture_path("%s/%s", folder.text, FILES[index]);
        assert_succeeds(file_replace(copy.text, text.data, text.length, 0600, &error), &error);
        buffer_free(&text);
    }
    return open_subject("qwen", folder.text, NULL, PICTURE_TOKENS);
}

static void test_mlx_files_give_the_same_rows(void **state) {
    (void)state;
    Subject subject = open_qwen_copy(fixture_config("eyes/qwen"), convert_as_mlx);
    assert_rows_are_exact(&subject);
    close_subject(&subject);
}

// As Qwen3-Omni's published configuration has it.
static void test_a_side_in_pixels_stands_for_the_number_of_places(void **state) {
    (void)state;
    Json *config = fixture_config("eyes/qwen");
    json_object_object_del(json_member(config, "vision_config"), "num_position_embeddings");
    json_adopt(json_member(config, "vision_config"), "image_size", json_object_new_int(24));
    Subject subject = open_qwen_copy(config, NULL);
    assert_rows_are_exact(&subject);
    close_subject(&subject);
}

static void test_a_tower_that_cannot_run_is_explained(void **state) {
    (void)state;
    static const struct {
        const char *key;
        int value;
        const char *words;
    } cases[] = {{"num_heads", 5, "num_heads must make heads of a multiple of 8"},
                 {"depth", 3, "blocks.2.attn.qkv.weight"},
                 {"patch_size", 0, "patch_size"},
                 {"num_position_embeddings", 49, "pos_embed.weight"}};
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        Error error;
        Json *config = fixture_config("eyes/qwen");
        json_adopt(json_member(config, "vision_config"), cases[index].key,
                   json_object_new_int(cases[index].value));
        Subject subject = open_qwen_copy(config, NULL);
        assert_null(senses_find(&subject.senses, MEDIUM_PICTURE, &error));
        assert_message_has(&error, cases[index].words);
        close_subject(&subject);
    }
}

// ---- Whole models ----

typedef struct Replay {
    Numbers reply;
    int drawn;
    float logits[MOST_NUMBERS][VOCABULARY];
} Replay;

static void follow_recording(void *context, const Sampling *sampling, const float *logits, int count,
                             int32_t *token) {
    (void)sampling;
    Replay *replay = context;
    memcpy(replay->logits[replay->drawn], logits, (size_t)count * sizeof *logits);
    *token = replay->reply.values[replay->drawn++];
}

static double worst_logits(Subject *subject, const TestBackend *backend, bool exact) {
    Replay *replay = must_allocate(1, sizeof *replay);
    replay->reply = read_numbers(subject, "expected.reply");
    SpyOptions options = {.engine = {.max_context = 256, .picture_tokens = PICTURE_TOKENS},
                          .backend = backend,
                          .rows = 48,
                          .exact = exact,
                          .context = replay,
                          .on_output = follow_recording};
    Engine *engine = spy_open(checkpoint_path(subject->checkpoint), &options);
    Numbers tokens = read_numbers(subject, "expected.tokens");
    Request request = plain_request(tokens.values, tokens.count, replay->reply.count);
    request.media = subject->media;
    request.medium_count = subject->medium_count;
    assert_int_equal(reply_to(engine, request).count, replay->reply.count);
    spy_close(engine);
    double worst = 0;
    for (int row = 0; row < replay->reply.count; row++) {
        worst = fmax(worst, row_error(subject, "logits", row, replay->logits[row]));
    }
    free(replay);
    return worst;
}

static void test_logits_after_pictures_and_video(void **state) {
    (void)state;
    TestBackend backends[TEST_BACKEND_LIMIT];
    int count = test_backends_list(backends);
    for (size_t eye = 0; eye < COUNT_OF(EYES); eye++) {
        Subject subject = open_folder(EYES[eye], PICTURE_TOKENS);
        for (const TestBackend *backend = backends; backend < backends + count; backend++) {
            bool exact = backend == backends && backend->device == TEST_PROCESSOR;
            double worst = worst_logits(&subject, backend, exact);
            print_message("%s on %s: %s %.2g\n", EYES[eye], backend->name, exact ? "exact" : "shipped",
                          worst);
            assert_true(worst < tolerance(backend, exact));
        }
        close_subject(&subject);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_prompts_have_the_processors_tokens),
        cmocka_unit_test(test_media_of_any_size_come_to_the_processors_counts),
        cmocka_unit_test(test_no_picture_or_frame_has_more_tokens_than_allowed),
        cmocka_unit_test(test_what_an_eye_cannot_take_is_refused),
        cmocka_unit_test(test_a_picture_is_laid_out_while_the_eye_loads),
        cmocka_unit_test(test_rows_on_every_back_end),
        cmocka_unit_test(test_mmproj_files_give_the_same_rows),
        cmocka_unit_test(test_mlx_files_give_the_same_rows),
        cmocka_unit_test(test_a_side_in_pixels_stands_for_the_number_of_places),
        cmocka_unit_test(test_a_tower_that_cannot_run_is_explained),
        cmocka_unit_test(test_logits_after_pictures_and_video),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
