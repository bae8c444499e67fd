#include "server/settings.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "server/fields.h"

#define MAX_BIAS 100.0

static bool read_sampler(const Json *body, SamplingSettings *sampling, Error *error) {
    float *repetition = &sampling->repetition_penalty;
    bool read =
        field_real(body, "temperature", 0, MAX_TEMPERATURE, &sampling->temperature, error) &&
        field_integer(body, "top_k", -1, INT_MAX, &sampling->top_k, error) &&
        field_real(body, "top_p", 0, 1, &sampling->top_p, error) &&
        field_real(body, "min_p", 0, 1, &sampling->min_p, error) &&
        field_real(body, "presence_penalty", -MAX_PENALTY, MAX_PENALTY, &sampling->presence_penalty, error) &&
        field_real(body, "frequency_penalty", -MAX_PENALTY, MAX_PENALTY, &sampling->frequency_penalty,
                   error) &&
        field_real(body, "repeat_penalty", MIN_REPETITION_PENALTY, MAX_REPETITION_PENALTY, repetition,
                   error) &&
        field_real(body, "repetition_penalty", MIN_REPETITION_PENALTY, MAX_REPETITION_PENALTY, repetition,
                   error);
    // vLLM's clients turn top-k off with -1.
    sampling->top_k = max_int(sampling->top_k, 0);
    return read;
}

static bool read_seed(const Json *body, ReplySettings *settings, Error *error) {
    const Json *seed = json_member(body, "seed");
    if (seed == NULL) {
        return true;
    }
    if (!json_object_is_type(seed, json_type_int)) {
        return error_set(error, ERROR_INVALID, "'seed' must be a whole number");
    }
    int64_t value = json_object_get_int64(seed);
    settings->seed = value < 0 ? (uint64_t)value : json_object_get_uint64(seed);
    // llama.cpp's clients ask for a random seed with -1.
    settings->has_seed = value != -1;
    return true;
}

// Under its names in Qwen's service, llama.cpp and vLLM. -1 lifts the server's own.
static bool read_budget(const Json *body, ReplySettings *settings, Error *error) {
    int budget = settings->has_budget ? settings->thinking_budget : -1;
    bool read = field_integer(body, "thinking_budget", -1, INT_MAX, &budget, error) &&
                field_integer(body, "thinking_budget_tokens", -1, INT_MAX, &budget, error) &&
                field_integer(body, "thinking_token_budget", -1, INT_MAX, &budget, error);
    settings->has_budget = budget >= 0;
    settings->thinking_budget = budget;
    return read;
}

static bool read_bias(const Json *biases, const char *key, int vocabulary, LogitBias *bias, Error *error) {
    char *end = NULL;
    long token = strtol(key, &end, 10);
    if (end == key || *end != '\0' || token < 0 || token >= vocabulary) {
        return error_set(error, ERROR_INVALID, "'%.40s' is not a token id below %d", key, vocabulary);
    }
    bias->token = (int32_t)token;
    if (!field_real(biases, key, -MAX_BIAS, MAX_BIAS, &bias->bias, error)) {
        return false;
    }
    if (bias->bias == -MAX_BIAS) {
        bias->bias = -INFINITY;
    }
    return true;
}

static bool read_biases(const Json *body, int vocabulary, Order *order, Error *error) {
    Json *biases = NULL;
    if (!field_of_type(body, "logit_bias", json_type_object, &biases, error)) {
        return false;
    }
    if (biases == NULL) {
        return true;
    }
    int count = json_object_object_length(biases);
    if (count > REQUEST_MAX_BIASES) {
        return error_set(error, ERROR_INVALID, "'logit_bias' may hold at most %d tokens", REQUEST_MAX_BIASES);
    }
    order->biases = memory_allocate((size_t)count, sizeof *order->biases, error);
    if (order->biases == NULL) {
        return false;
    }
    struct json_object_iter entry;
    json_object_object_foreachC(biases, entry) {
        if (!read_bias(biases, entry.key, vocabulary, &order->biases[order->bias_count++], error)) {
            return error_prefix(error, "logit_bias");
        }
    }
    return true;
}

bool settings_read_sampling(const ServedModel *model, const Json *body, Order *order, Error *error) {
    // Other servers' samplers and constraints. To ignore one would be to give another reply than was asked
    // for.
    static const UnmetField UNMET[] = {
        {"typical_p", "1"},
        {"mirostat", "0"},
        {"dry_multiplier", "0"},
        {"xtc_probability", "0"},
        {"min_tokens", "0"},
        {"grammar", "\"\""},
        {"json_schema", NULL},
        {"guided_json", NULL},
        {"guided_regex", NULL},
        {"guided_choice", NULL},
        {"guided_grammar", NULL},
        {"structured_outputs", NULL},
        {0},
    };
    return fields_refuse_unmet(body, UNMET, error) && read_sampler(body, &order->settings.sampling, error) &&
           read_seed(body, &order->settings, error) && read_budget(body, &order->settings, error) &&
           read_biases(body, engine_facts(model->engine)->vocabulary, order, error) &&
           field_flag(body, "ignore_eos", &order->ignore_eos, error) &&
           field_flag(body, "cache_prompt", &order->use_cache, error);
}

static bool add_stop(Json *stop, const char *key, Order *order, Error *error) {
    if (!json_object_is_type(stop, json_type_string)) {
        return error_set(error, ERROR_INVALID, "'%s' must be a string or an array of strings", key);
    }
    const char *text = json_object_get_string(stop);
    size_t size = (size_t)json_object_get_string_len(stop);
    if (order->stop_count == ORDER_MAX_STOPS || size > ORDER_MAX_STOP_SIZE || strlen(text) != size) {
        return error_set(error, ERROR_INVALID,
                         "'%s' may hold at most %d strings, of %d bytes and without NUL", key,
                         ORDER_MAX_STOPS, ORDER_MAX_STOP_SIZE);
    }
    if (size > 0) {
        order->stops[order->stop_count++] = text;
    }
    return true;
}

bool settings_read_stops(const Json *body, const char *key, Order *order, Error *error) {
    Json *stops = json_member(body, key);
    if (stops != NULL && !json_object_is_type(stops, json_type_array)) {
        return add_stop(stops, key, order, error);
    }
    for (size_t i = 0; i < json_length(stops); i++) {
        if (!add_stop(json_object_array_get_idx(stops, i), key, order, error)) {
            return false;
        }
    }
    return true;
}

bool settings_read_effort(const Json *object, const char *key, Order *order, Error *error) {
    const char *name = NULL;
    if (!field_text(object, key, &name, error)) {
        return false;
    }
    return name == NULL || effort_from_name(name, &order->settings.effort) ||
           error_set(error, ERROR_INVALID, "'%s' must be none, minimal, low, medium, high, xhigh or max",
                     key);
}
