#include "models/dflash_config.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

bool dflash_is_in(const Checkpoint *checkpoint) {
    Error ignored;
    const Metadata *metadata = checkpoint_metadata(checkpoint);
    if (metadata != NULL) {
        const char *architecture = metadata_text(metadata, "general.architecture", &ignored);
        return architecture != NULL && strcmp(architecture, "dflash") == 0;
    }
    Json *names = json_member(checkpoint_config(checkpoint), "architectures");
    const char *name =
        json_length(names) > 0 ? json_object_get_string(json_object_array_get_idx(names, 0)) : "";
    return name != NULL && strncmp(name, "DFlash", strlen("DFlash")) == 0;
}

// ---- What it takes of the target ----

static int list_length(const Settings *settings) {
    Error ignored;
    int count = 0;
    if (settings->metadata != NULL) {
        free(metadata_integers(settings->metadata, "dflash.target_layers", &count, &ignored));
    }
    for (int scope = 0; scope < SETTINGS_SCOPES && count == 0; scope++) {
        count = (int)json_length(json_member(settings->scopes[scope], "target_layer_ids"));
    }
    return count;
}

// A draft that names no layers takes one for each of its own, evenly from the second to the third last.
static void spread_taps(DFlashConfig *config, int target_layers) {
    int count = config->shape.layer_count;
    config->tap_count = count;
    config->taps[0] = target_layers / 2;
    for (int tap = 0; count > 1 && tap < count; tap++) {
        config->taps[tap] = (int)nearbyint(1 + (double)(tap * (target_layers - 4)) / (count - 1));
    }
}

static void read_taps(Settings *settings, const ModelDescription *target, DFlashConfig *config) {
    Key key = KEY("target_layer_ids", "target_layers");
    if (settings_has(settings, key)) {
        config->tap_count = list_length(settings);
    } else {
        spread_taps(config, target->layer_count);
    }
    if (config->tap_count < 1 || config->tap_count > DFLASH_MOST_TAPS) {
        settings_refuse(settings, key, ERROR_INVALID, "must list from 1 to %d layers", DFLASH_MOST_TAPS);
        config->tap_count = 0;
    }
    settings_integers(settings, key, MODEL_MAX_LAYERS, config->taps, config->tap_count);
    for (int tap = 0; tap < config->tap_count; tap++) {
        config->taps[tap] -= settings->metadata != NULL; // GGUF names the layer that the output goes into
        if (config->taps[tap] < 0 || config->taps[tap] >= target->layer_count) {
            settings_refuse(settings, key, ERROR_INVALID, "names a layer that the model, with %d, lacks",
                            target->layer_count);
        }
    }
}

static void require_same(Settings *settings, Key key, int wanted) {
    int found = settings_integer_or(settings, key, wanted, 1, MAX_VOCABULARY);
    if (found != wanted) {
        settings_refuse(settings, key, ERROR_INVALID, "is %d, and the model's is %d: it is another's draft",
                        found, wanted);
    }
}

static int32_t read_mask_token(Settings *settings, int vocabulary) {
    if (settings->metadata == NULL) {
        return settings_integer(settings, KEY("mask_token_id", NULL), 0, vocabulary - 1);
    }
    const char *name = "tokenizer.ggml.mask_token_id";
    Error ignored;
    int64_t token = -1;
    if (!metadata_integer(settings->metadata, name, &token, &ignored) || token < 0 || token >= vocabulary) {
        settings_refuse(settings, KEY(name, NULL), ERROR_INVALID, "must name one of the model's tokens");
    }
    return (int32_t)token;
}

// ---- Its own layers ----

// Unless the settings say otherwise, a block's rows see each other only in the layers that have no window.
static void read_attention(Settings *settings, DFlashConfig *config) {
    static const char *const KINDS[] = {"full_attention", "sliding_attention", NULL};
    int slides[DRAFT_MOST_LAYERS] = {0};
    settings_choices(settings, KEY("layer_types", "attention.sliding_window_pattern"), KINDS, slides,
                     config->shape.layer_count);
    int window =
        settings_integer_or(settings, KEY("sliding_window", "attention.sliding_window"), 0, 0, MAX_CONTEXT);
    bool has_window = settings_flag_or(settings, KEY("use_sliding_window", NULL), true);
    for (int layer = 0; layer < config->shape.layer_count; layer++) {
        bool causal = settings_flag_or(settings, KEY("is_causal", "attention.causal"), slides[layer]);
        config->masks[layer] = causal ? MASK_CAUSAL : MASK_BOTH_WAYS;
        config->windows[layer] = slides[layer] && has_window ? window : 0;
    }
}

static void read_second_version(Settings *settings, DFlashConfig *config) {
    Key taps = KEY("conv_kernel_size", "conv_kernel_size");
    Key group = KEY("conv_group_size", "conv_group_size");
    if (!settings_has(settings, taps)) {
        return;
    }
    if (settings_integer(settings, taps, 1, 1024) != DFLASH_CONVOLUTION_TAPS) {
        settings_refuse(settings, taps, ERROR_UNSUPPORTED, "is not %d, the only width that Dunlin runs",
                        DFLASH_CONVOLUTION_TAPS);
    }
    config->group_size = settings_integer(settings, group, 1, config->shape.hidden_size);
    if (config->shape.hidden_size % config->group_size != 0) {
        settings_refuse(settings, group, ERROR_INVALID, "does not divide the hidden size");
    }
    config->selector_rank =
        settings_integer(settings, KEY("selector_rank", "selector_rank"), 1, DFLASH_MOST_RANK);
    config->selector_candidates =
        settings_integer(settings, KEY("selector_top_k", "selector_top_k"), 1, MOST_RANKED);
}

static float read_scale(Settings *settings, Key key) {
    return (float)settings_number_or(settings, key, 1, 1e-6, 1e6);
}

static void read_settings(Settings *settings, const ModelDescription *target, DFlashConfig *config) {
    Config *shape = &config->shape;
    config_read(settings, 1, shape);
    shape->vocabulary = target->vocabulary;
    shape->head_norms = true;
    if (shape->layer_count > DRAFT_MOST_LAYERS) {
        settings_refuse(settings, KEY("num_hidden_layers", "block_count"), ERROR_UNSUPPORTED,
                        "is over %d, the most that a draft may have", DRAFT_MOST_LAYERS);
        return;
    }
    require_same(settings, KEY("hidden_size", "embedding_length"), target->hidden_size);
    require_same(settings, KEY("num_target_layers", NULL), target->layer_count);
    read_taps(settings, target, config);
    read_attention(settings, config);
    read_second_version(settings, config);
    config->block_size = settings_integer_or(settings, KEY("block_size", "block_size"), 16, 2, 1024);
    config->mask_token = read_mask_token(settings, target->vocabulary);
    config->embedding_scale = read_scale(settings, KEY("input_embedding_scale", "embedding_scale"));
    config->logit_scale = read_scale(settings, KEY("output_multiplier", "logit_scale"));
    config->logit_cap = (float)settings_number_or(
        settings, KEY("final_logit_softcapping", "final_logit_softcapping"), 0, 0, 1e6);
}

bool dflash_configure(const Checkpoint *checkpoint, const ModelDescription *target, DFlashConfig *config,
                      Error *error) {
    *config = (DFlashConfig){0};
    const Json *top = checkpoint_config(checkpoint);
    if (json_member(top, "speculators_model_type") != NULL) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "the draft is in the format of vLLM's speculators, which Dunlin does not read");
    }
    Settings settings;
    if (!settings_open(checkpoint, &settings, error)) {
        return false;
    }
    settings.scopes[SETTINGS_SCOPES - 2] =
        json_member(top, "dflash_config"); // where a model has its text_config
    read_settings(&settings, target, config);
    return !settings.failed;
}
