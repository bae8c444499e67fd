// What a model says about itself, and how it refuses a file or a step that it cannot run.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/numbers.h"
#include "support/fixtures.h"
#include "support/testing.h"

static const char *const NAMES[] = {"qwen3_5",     "qwen3",     "qwen2",  "llama",  "llama_biased",
                                    "qwen3_5_moe", "qwen3_moe", "gemma3", "gemma4", "gemma4_moe"};
static const RunnerOptions SMALL = {.threads = 1, .lanes = 1, .context = 32, .rows = 2};

static bool describe(const char *path, ModelDescription *description, Error *error) {
    Checkpoint *checkpoint = checkpoint_open(path, NULL, error);
    bool described = checkpoint && model_describe(checkpoint, description, error);
    checkpoint_close(checkpoint);
    return described;
}

static bool open_runner(Runner *runner, const char *path, Error *error) {
    TestBackend backends[TEST_BACKEND_LIMIT];
    assert_true(test_backends_list(backends) > 0);
    return runner_open(runner, path, &backends[0], &SMALL, error);
}

static void assert_one_line_about(const char *path, const Error *error) {
    assert_message_has(error, path);
    assert_null(strchr(error->message, '\n'));
    if (error->kind != ERROR_INVALID && error->kind != ERROR_UNSUPPORTED) {
        fail_test("the file is not blamed in: %s", error->message);
    }
}

static void assert_refused(const char *path, ErrorKind kind, const char *words) {
    Error error = {0};
    ModelDescription description;
    if (describe(path, &description, &error)) {
        fail_test("no error where \"%s\" was due", words);
    }
    assert_one_line_about(path, &error);
    assert_message_has(&error, words);
    assert_int_equal(error.kind, kind);
}

// Either is fine for an odd value, as long as the program lives and a refusal is clear.
static void assert_runs_or_is_refused(const char *path) {
    Error error = {0};
    Runner runner;
    if (open_runner(&runner, path, &error)) {
        float *logits = must_allocate((size_t)runner.vocabulary, sizeof *logits);
        Piece piece = {.row_count = 1, .tokens = (int32_t[]){1}, .logits = logits};
        assert_succeeds(runner_step(&runner, &piece, 1, NULL, &error), &error);
        free(logits);
    } else {
        assert_one_line_about(path, &error);
    }
    runner_close(&runner);
}

// ---- Descriptions ----

static void test_the_hybrid_is_described_alike_from_both_formats(void **state) {
    (void)state;
    Path paths[] = {fixture_path("qwen3_5"), fixture_path("qwen3_5.gguf")};
    for (size_t format = 0; format < COUNT_OF(paths); format++) {
        Error error;
        ModelDescription model;
        assert_succeeds(describe(paths[format].text, &model, &error), &error);
        assert_string_equal(model.family, "qwen3_5");
        assert_int_equal(model.vocabulary, 320);
        assert_int_equal(model.hidden_size, 64);
        assert_int_equal(model.trained_context, 8192);
        assert_int_equal(model.layer_count, 4);
        for (int layer = 0; layer < 3; layer++) {
            assert_int_equal(model.layers[layer].kind, STORE_STATES);
            assert_memory_equal(&model.layers[layer].delta, (&(DeltaShape){2, 6, 32}), sizeof(DeltaShape));
        }
        assert_int_equal(model.layers[3].kind, STORE_PAGES);
        assert_memory_equal(&model.layers[3].attention, (&(AttentionShape){4, 2, 32}),
                            sizeof(AttentionShape));
    }
}

static void test_gemma_4_is_described_alike_from_both_formats(void **state) {
    (void)state;
    const LayerMemory layers[] = {
        {STORE_RING, {2, 1, 32}, .window = 24},    {STORE_RING, {2, 1, 32}, .window = 24},
        {STORE_PAGES, {2, 1, 64}, .window = 0},    {STORE_BORROWED, {2, 1, 32}, .window = 24, .lender = 1},
        {STORE_BORROWED, {2, 1, 64}, .lender = 2},
    };
    Path paths[] = {fixture_path("gemma4"), fixture_path("gemma4.gguf")};
    for (size_t format = 0; format < COUNT_OF(paths); format++) {
        Error error;
        ModelDescription model;
        assert_succeeds(describe(paths[format].text, &model, &error), &error);
        assert_int_equal(model.layer_count, COUNT_OF(layers));
        assert_memory_equal(model.layers, layers, sizeof layers);
    }
}

static bool is_language_tensor(const char *name) {
    return !text_starts_with(name, "model.visual.") && !text_starts_with(name, "mtp.");
}

static void test_sizes_count_the_language_model_once(void **state) {
    (void)state;
    for (size_t index = 0; index < COUNT_OF(NAMES); index++) {
        Error error;
        ModelDescription model;
        Checkpoint *checkpoint = checkpoint_open(fixture_path("%s", NAMES[index]).text, NULL, &error);
        assert_succeeds(checkpoint && model_describe(checkpoint, &model, &error), &error);
        for (int place = 0; place < checkpoint_tensor_count(checkpoint); place++) {
            const Tensor *tensor = checkpoint_tensor(checkpoint, place);
            if (is_language_tensor(tensor->name)) {
                model.parameter_count -= (size_t)tensor->weights.rows * tensor->weights.columns;
                model.weight_size -= weights_size(&tensor->weights);
                model.expert_size -= strstr(tensor->name, ".experts.") ? weights_size(&tensor->weights) : 0;
            }
        }
        assert_int_equal(model.expert_size, 0);
        assert_int_equal(model.parameter_count, 0);
        assert_int_equal(model.weight_size, 0);
        checkpoint_close(checkpoint);
    }
}

static void test_planned_sizes_are_those_of_the_stores(void **state) {
    (void)state;
    Error error;
    Runner runner;
    assert_succeeds(open_runner(&runner, fixture_path("qwen3_5").text, &error), &error);
    StoreSet set = model_stores(runner.model);
    assert_int_equal(stores_measure(&set).state, 3 * set.stores[0]->unit_size);
    assert_int_equal(stores_measure(&set).page, set.stores[3]->unit_size);
    runner_close(&runner);
}

// ---- config.json ----

// Sets a member of the language model's settings. `value` is JSON text.
static Path with_setting(const char *name, const char *key, const char *value) {
    Json *config = fixture_config(name);
    Json *nested = strcmp(key, "model_type") == 0 ? NULL : json_member(config, "text_config");
    json_object_object_add(nested ? nested : config, key, json_tokener_parse(value));
    return fixture_copy(name, config, NULL, NULL);
}

static void test_bad_settings_are_named(void **state) {
    (void)state;
    static const struct {
        const char *name;
        const char *key;
        const char *value;
        ErrorKind kind;
        const char *words;
    } CASES[] = {
        {"llama", "model_type", "\"mamba\"", ERROR_UNSUPPORTED, "family is \"mamba\""},
        {"llama", "model_type", "7", ERROR_INVALID, "model_type must name"},
        {"qwen3_5", "model_type", "\"qwen3_5_moe\"", ERROR_INVALID, "num_experts is missing"},
        {"llama", "text_config", "[]", ERROR_INVALID, "text_config must be an object"},
        {"llama", "hidden_size", "null", ERROR_INVALID, "hidden_size is missing"},
        {"llama", "hidden_size", "\"64\"", ERROR_INVALID, "hidden_size must be a number"},
        {"llama", "hidden_size", "64.5", ERROR_INVALID, "must be a whole number"},
        {"llama", "hidden_size", "4294967360", ERROR_INVALID, "hidden_size is 4294967360"},
        {"llama", "hidden_size", "72", ERROR_UNSUPPORTED, "needs a multiple of 32"},
        {"llama", "hidden_size", "128", ERROR_INVALID,
         "shape [320, 64], but the settings call for [320, 128]"},
        {"llama", "vocab_size", "4000000", ERROR_INVALID, "embed_tokens.weight has the shape"},
        {"llama", "num_hidden_layers", "3", ERROR_INVALID,
         "model.layers.2.input_layernorm.weight is missing"},
        {"llama", "num_hidden_layers", "257", ERROR_INVALID, "must be from 1 to 256"},
        {"llama", "num_key_value_heads", "3", ERROR_INVALID, "3 key heads cannot share"},
        {"llama", "head_dim", "544", ERROR_UNSUPPORTED, "head_dim comes to 544"},
        {"llama", "hidden_act", "\"gelu\"", ERROR_UNSUPPORTED, "hidden_act is \"gelu\""},
        {"llama", "rms_norm_eps", "-1", ERROR_INVALID, "rms_norm_eps is -1"},
        {"llama", "tie_word_embeddings", "false", ERROR_INVALID, "lm_head.weight is missing"},
        {"llama", "attention_bias", "true", ERROR_INVALID, "q_proj.bias is missing"},
        {"llama", "mlp_bias", "\"yes\"", ERROR_INVALID, "mlp_bias must be true or false"},
        {"llama", "partial_rotary_factor", "0.5", ERROR_UNSUPPORTED, "turns part of a head"},
        {"llama", "rope_scaling", "{\"rope_type\":\"longrope\"}", ERROR_UNSUPPORTED, "is \"longrope\""},
        {"llama", "rope_parameters", "{\"rope_type\":\"yarn\"}", ERROR_INVALID, "factor is missing"},
        {"llama", "rope_parameters", "{\"rope_theta\":0}", ERROR_INVALID, "rope_theta is 0"},
        {"qwen2", "mscale_all_dim", "1", ERROR_UNSUPPORTED, "kind of YaRN"},
        {"qwen2", "use_sliding_window", "true", ERROR_UNSUPPORTED, "use_sliding_window asks for a window"},
        {"qwen3", "num_experts", "8", ERROR_UNSUPPORTED, "mixture of experts"},
        {"qwen3_moe", "norm_topk_prob", "false", ERROR_UNSUPPORTED, "norm_topk_prob is not true"},
        {"qwen3_moe", "num_experts_per_tok", "6", ERROR_INVALID, "must be from 1 to 5"},
        {"qwen3_moe", "num_local_experts", "4", ERROR_INVALID, "mlp.gate.weight has the shape [5, 64]"},
        {"qwen3_5_moe", "moe_intermediate_size", "64", ERROR_INVALID,
         "gate_up_proj has the shape [5, 64, 64]"},
        {"gemma3", "attn_logit_softcapping", "50", ERROR_UNSUPPORTED, "caps attention's scores"},
        {"gemma3", "hidden_activation", "\"gelu\"", ERROR_UNSUPPORTED, "hidden_activation is not"},
        {"gemma3", "use_bidirectional_attention", "true", ERROR_UNSUPPORTED, "makes this an encoder"},
        {"gemma4", "num_kv_shared_layers", "3", ERROR_INVALID, "no keys to read"},
        {"gemma4", "rope_parameters", "null", ERROR_INVALID, "full_attention.rope_theta is missing"},
        {"gemma4_moe", "attention_k_eq_v", "false", ERROR_INVALID,
         "layers.1.self_attn.v_proj.weight is missing"},
        {"gemma4_moe", "layer_types", "[\"full_attention\",\"sliding_attention\"]", ERROR_INVALID,
         "must end with"},
        {"qwen3_5", "layer_types", "[\"full_attention\"]", ERROR_INVALID, "must be a list of 4 items"},
        {"qwen3_5", "layer_types", "[\"full_attention\",\"mamba\",1,1]", ERROR_UNSUPPORTED, "at index 1"},
        {"qwen3_5", "linear_num_value_heads", "5", ERROR_INVALID, "2 key heads cannot share"},
        {"qwen3_5", "linear_key_head_dim", "96", ERROR_UNSUPPORTED, "linear_key_head_dim is 96"},
        {"qwen3_5", "linear_value_head_dim", "64", ERROR_UNSUPPORTED, "differs from the keys' size"},
        {"qwen3_5", "linear_conv_kernel_dim", "3", ERROR_UNSUPPORTED,
         "linear_conv_kernel_dim is 3, and Dunlin runs only 4"},
        {"qwen3_5", "output_gate_type", "\"sigmoid\"", ERROR_UNSUPPORTED, "output_gate_type is \"sigmoid\""},
        {"qwen3_5", "rope_parameters", "{\"partial_rotary_factor\":0.1}", ERROR_INVALID,
         "turns 3 dimensions"},
        {"qwen4_exp", "hc_count", "2", ERROR_UNSUPPORTED, "hc_count is 2, and Dunlin runs only 4"},
        {"qwen4_exp", "head_dim", "128", ERROR_UNSUPPORTED, "must be 256 for sparse attention"},
        {"qwen4_exp", "indexer_budget", "18", ERROR_INVALID, "must be whole blocks"},
        {"qwen4_exp", "ple_layer_ids", "[1,2]", ERROR_UNSUPPORTED, "must name one layer"},
        {"qwen4_exp", "ple_layer_ids", "[3]", ERROR_UNSUPPORTED, "which has a delta net"},
        {"qwen4_exp", "heads_per_ngram", "1", ERROR_INVALID, "shard_0.weight has the shape"},
    };
    for (size_t index = 0; index < COUNT_OF(CASES); index++) {
        Path copy = with_setting(CASES[index].name, CASES[index].key, CASES[index].value);
        assert_refused(copy.text, CASES[index].kind, CASES[index].words);
    }
}

// Gives each member of `object`, which lies within `config`, each odd value in turn.
static void try_odd_members(Json *config, Json *object, const char *folder) {
    static const char *const VALUES[] = {
        "null", "0",     "-1",     "1",    "3",    "1024", "262144", "2147483648",
        "0.5",  "1e300", "1e-300", "\"\"", "true", "[]",   "{}",     "[null,-1,{},9e99]"};
    json_object_object_foreach(object, key, original) {
        json_object_get(original);
        for (size_t index = 0; index < COUNT_OF(VALUES); index++) {
            json_object_object_add(object, key, json_tokener_parse(VALUES[index]));
            assert_int_equal(json_object_to_file(scratch_path("copy/config.json").text, config), 0);
            assert_runs_or_is_refused(folder);
        }
        json_object_object_add(object, key, original);
    }
}

static void test_no_odd_value_in_a_configuration_does_harm(void **state) {
    (void)state;
    const char *names[] = {"qwen3_5",   "qwen4_exp", "qwen2",  "llama",
                           "qwen3_moe", "gemma3",    "gemma4", "gemma4_moe"};
    for (size_t index = 0; index < COUNT_OF(names); index++) {
        Path copy = fixture_copy(names[index], fixture_config(names[index]), NULL, NULL);
        Json *config = fixture_config(names[index]);
        Json *text = json_member(config, "text_config") ? json_member(config, "text_config") : config;
        try_odd_members(config, text, copy.text);
        try_odd_members(config, json_member(text, "rope_parameters"), copy.text);
        json_object_put(config);
    }
}

// ---- Tensors ----

static void leave_out(TensorCopy *tensor, const void *name) {
    if (strcmp(tensor->name, name) == 0) {
        tensor->name[0] = '\0';
    }
}

static void shorten(TensorCopy *tensor, const void *name) {
    if (strcmp(tensor->name, name) == 0) {
        tensor->shape[0]--;
    }
}

static void transpose(TensorCopy *tensor, const void *name) {
    if (strcmp(tensor->name, name) == 0) {
        int rows = tensor->shape[0];
        tensor->shape[0] = tensor->shape[tensor->rank - 1];
        tensor->shape[tensor->rank - 1] = rows;
    }
}

static void overflow(TensorCopy *tensor, const void *name) {
    if (strcmp(tensor->name, name) == 0) {
        tensor->values[1] = INFINITY;
    }
}

static void test_each_missing_or_misshapen_tensor_is_named(void **state) {
    (void)state;
    const char *names[] = {"qwen3_5", "llama_biased", "qwen3_moe", "gemma4_moe"};
    for (size_t index = 0; index < COUNT_OF(names); index++) {
        Error error;
        const char *name = names[index];
        Checkpoint *whole = checkpoint_open(fixture_path("%s", name).text, NULL, &error);
        assert_succeeds(whole, &error);
        for (int place = 0; place < checkpoint_tensor_count(whole); place++) {
            const char *tensor = checkpoint_tensor(whole, place)->name;
            if (!is_language_tensor(tensor) || strstr(tensor, "layers.1.") || strstr(tensor, "layers.2.")) {
                continue;
            }
            char words[200];
            snprintf(words, sizeof words, "%s is missing", tensor);
            assert_refused(fixture_copy(name, fixture_config(name), leave_out, tensor).text, ERROR_INVALID,
                           words);
            if (checkpoint_tensor(whole, place)->shape[0] == 1) {
                continue; // nothing would be left of it
            }
            snprintf(words, sizeof words, "%s has the shape", tensor);
            assert_refused(fixture_copy(name, fixture_config(name), shorten, tensor).text, ERROR_INVALID,
                           words);
        }
        checkpoint_close(whole);
    }
}

static void test_the_right_count_in_the_wrong_shape_is_refused(void **state) {
    (void)state;
    const char *taps = "model.language_model.layers.0.linear_attn.conv1d.weight";
    Path copy = fixture_copy("qwen3_5", fixture_config("qwen3_5"), transpose, taps);
    assert_refused(copy.text, ERROR_INVALID, "conv1d.weight has the shape [4, 1, 320]");
}

static void test_a_norm_that_is_not_finite_fails_the_load(void **state) {
    (void)state;
    Error error;
    Runner runner;
    Path copy = fixture_copy("llama", fixture_config("llama"), overflow, "model.norm.weight");
    assert_false(open_runner(&runner, copy.text, &error));
    assert_one_line_about(copy.text, &error);
    assert_message_has(&error, "model.norm.weight gives a weight that is not finite");
    runner_close(&runner);
}

// ---- GGUF ----

// Where a patch goes, counted from the end of a name: a key is followed by a 4-byte type and then its value,
// and a matrix by its 4-byte rank, two 8-byte sizes and its type.
enum {
    AT_NAME_END = -4,
    AT_FIRST_ITEM = 4 + 4 + 8, // of a list
    AT_VALUE = 4,
    AT_TEXT = AT_VALUE + 8,
    AT_COLUMNS = 4,
    AT_MATRIX_TYPE = AT_COLUMNS + 16,
    LETTERS = 0x78787878, // "xxxx"
    GGUF_TYPE_I16 = 25,
};

static Path patch_gguf(const char *fixture, const char *name, int offset, uint32_t word) {
    Error error;
    Buffer file = {0};
    Buffer string = {0};
    assert_succeeds(file_read(fixture_path("%s.gguf", fixture).text, &file, &error), &error);
    buffer_append(&string, &(uint64_t){strlen(name)}, sizeof(uint64_t));
    buffer_append_text(&string, name);
    char *found = memmem(file.data, file.length, string.data, string.length);
    if (!found) {
        fail_test("%s.gguf has no %s", fixture, name);
    }
    memcpy(found + string.length + offset, &word, sizeof word);
    Path path = scratch_path("patched.gguf");
    assert_succeeds(file_replace(path.text, file.data, file.length, 0600, &error), &error);
    buffer_free(&string);
    buffer_free(&file);
    return path;
}

static void test_faults_of_a_gguf_are_named(void **state) {
    (void)state;
    static const struct {
        const char *fixture;
        const char *name;
        int offset;
        uint32_t word;
        ErrorKind kind;
        const char *words;
    } CASES[] = {
        {"llama", "general.architecture", AT_TEXT, LETTERS, ERROR_UNSUPPORTED, "family is \"xxxxa\""},
        {"llama", "general.architecture", AT_NAME_END, LETTERS, ERROR_INVALID, "general.architecture"},
        {"llama", "llama.block_count", AT_NAME_END, LETTERS, ERROR_INVALID, "llama.block_count is missing"},
        {"llama", "llama.block_count", AT_VALUE, 3, ERROR_INVALID, "blk.2.attn_norm.weight is missing"},
        {"llama", "llama.attention.value_length", AT_VALUE, 64, ERROR_UNSUPPORTED, "differs from the keys'"},
        {"llama", "llama.rope.freq_base", AT_VALUE, 0x7fc00000, ERROR_INVALID, "llama.rope.freq_base"},
        {"llama", "rope_freqs.weight", AT_COLUMNS, 8, ERROR_INVALID, "rope_freqs.weight has the shape [8]"},
        {"qwen2", "qwen2.rope.scaling.type", AT_TEXT, LETTERS, ERROR_UNSUPPORTED, "scaling.type is \"xxxx\""},
        {"qwen2", "token_embd.weight", AT_NAME_END, LETTERS, ERROR_INVALID, "token_embd.weight is missing"},
        {"qwen2", "blk.1.attn_k.bias", AT_NAME_END, LETTERS, ERROR_INVALID, "blk.1.attn_k.bias is missing"},
        {"qwen3_5", "qwen35.nextn_predict_layers", AT_VALUE, 5, ERROR_INVALID, "must be from 0 to 4"},
        {"qwen3_5", "qwen35.ssm.group_count", AT_VALUE, 3, ERROR_INVALID,
         "blk.0.attn_qkv.weight has the shape"},
        {"qwen3_5", "blk.2.ssm_a", AT_NAME_END, LETTERS, ERROR_INVALID, "blk.2.ssm_a is missing"},
        {"qwen3_5", "blk.3.attn_q.weight", AT_COLUMNS, 32, ERROR_INVALID, "has the shape [256, 32]"},
        {"qwen3_5", "blk.0.ffn_up.weight", AT_MATRIX_TYPE, GGUF_TYPE_I16, ERROR_UNSUPPORTED,
         "ffn_up.weight has the type"},
        {"qwen4_exp", "qwen4exp.ple.head_offsets", AT_FIRST_ITEM, 500, ERROR_INVALID, "outside its 512 rows"},
        {"qwen4_exp", "qwen4exp.ple.head_vocab_sizes", AT_FIRST_ITEM, 0, ERROR_INVALID,
         "head 0 of the n-gram"},
        {"qwen4_exp", "qwen4exp.ple.layer_multipliers", AT_NAME_END, LETTERS, ERROR_INVALID,
         "layer_multipliers"},
    };
    for (size_t index = 0; index < COUNT_OF(CASES); index++) {
        Path path =
            patch_gguf(CASES[index].fixture, CASES[index].name, CASES[index].offset, CASES[index].word);
        assert_refused(path.text, CASES[index].kind, CASES[index].words);
    }
}

static void test_no_odd_value_in_a_gguf_does_harm(void **state) {
    (void)state;
    static const char *const KEYS[] = {
        "block_count",
        "context_length",
        "embedding_length",
        "feed_forward_length",
        "attention.head_count",
        "attention.head_count_kv",
        "attention.key_length",
        "attention.layer_norm_rms_epsilon",
        "rope.freq_base",
        "rope.dimension_count",
        "nextn_predict_layers",
        "ssm.conv_kernel",
        "ssm.state_size",
        "ssm.group_count",
        "ssm.time_step_rank",
        "ssm.inner_size",
        "full_attention_interval",
    };
    static const uint32_t WORDS[] = {0,       1,         2,          256,        1024,
                                     1 << 18, INT32_MAX, 0x7f800000, 0x80000000, UINT32_MAX};
    for (size_t key = 0; key < COUNT_OF(KEYS); key++) {
        char name[80];
        snprintf(name, sizeof name, "qwen35.%s", KEYS[key]);
        for (size_t word = 0; word < COUNT_OF(WORDS); word++) {
            assert_runs_or_is_refused(patch_gguf("qwen3_5", name, AT_VALUE, WORDS[word]).text);
        }
    }
}

// ---- Steps ----

static void test_a_bad_step_is_an_error_that_the_model_outlives(void **state) {
    (void)state;
    Error error;
    Runner runner;
    assert_succeeds(open_runner(&runner, fixture_path("llama").text, &error), &error);
    float logits[2][320];
    int32_t tokens[] = {319, 0};
    Piece piece = {.row_count = 2, .tokens = tokens, .logits = logits[0]};
    const int32_t outside[] = {320, INT32_MAX, -2, TOKEN_EMBEDDED};
    for (size_t index = 0; index < COUNT_OF(outside); index++) {
        tokens[1] = outside[index];
        assert_false(runner_step(&runner, &piece, 1, NULL, &error));
        assert_message_has(&error, "outside the model's vocabulary of 320");
    }
    tokens[1] = 0;
    assert_succeeds(runner_step(&runner, &piece, 1, NULL, &error), &error);
    assert_false(model_read_logits(runner.model, 1, 2, logits[0], &error));
    assert_message_has(&error, "only 2 rows of logits");
    runner_close(&runner);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_hybrid_is_described_alike_from_both_formats),
        cmocka_unit_test(test_gemma_4_is_described_alike_from_both_formats),
        cmocka_unit_test(test_sizes_count_the_language_model_once),
        cmocka_unit_test(test_planned_sizes_are_those_of_the_stores),
        cmocka_unit_test(test_bad_settings_are_named),
        cmocka_unit_test(test_no_odd_value_in_a_configuration_does_harm),
        cmocka_unit_test(test_each_missing_or_misshapen_tensor_is_named),
        cmocka_unit_test(test_the_right_count_in_the_wrong_shape_is_refused),
        cmocka_unit_test(test_a_norm_that_is_not_finite_fails_the_load),
        cmocka_unit_test(test_faults_of_a_gguf_are_named),
        cmocka_unit_test(test_no_odd_value_in_a_gguf_does_harm),
        cmocka_unit_test(test_a_bad_step_is_an_error_that_the_model_outlives),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
