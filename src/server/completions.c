// OpenAI's Completions: POST /v1/completions. Raw text goes in and comes out, with no template.
#include "server/fields.h"
#include "server/openai.h"
#include "server/wire.h"

static bool read_token_ids(const ServedModel *model, const Json *ids, TokenList *tokens, Error *error) {
    int vocabulary = engine_facts(model->engine)->vocabulary;
    for (size_t i = 0; i < json_length(ids); i++) {
        const Json *item = json_object_array_get_idx(ids, i);
        if (json_object_is_type(item, json_type_string) || json_object_is_type(item, json_type_array)) {
            return error_set(error, ERROR_UNSUPPORTED, "'prompt' may hold only one prompt");
        }
        int64_t id = json_object_is_type(item, json_type_int) ? json_object_get_int64(item) : -1;
        if (id < 0 || id >= vocabulary) {
            return error_set(error, ERROR_INVALID, "prompt[%zu] is not a token id below %d", i, vocabulary);
        }
        if (!token_list_append(tokens, (int32_t)id, error)) {
            return false;
        }
    }
    return true;
}

static bool read_prompt(const ServedModel *model, const Json *body, Order *order, Error *error) {
    Json *prompt = json_member(body, "prompt");
    // A batch of one.
    if (json_length(prompt) == 1 && !json_is_number(json_object_array_get_idx(prompt, 0))) {
        prompt = json_object_array_get_idx(prompt, 0);
    }
    if (json_object_is_type(prompt, json_type_string)) {
        return order_encode(order, model, json_object_get_string(prompt),
                            (size_t)json_object_get_string_len(prompt), error);
    }
    if (json_object_is_type(prompt, json_type_array)) {
        return read_token_ids(model, prompt, &order->prompt.tokens, error);
    }
    return error_set(error, ERROR_INVALID, "'prompt' must be a string or an array of token ids");
}

// Here it is the number of alternatives. Some clients say false for none at all.
static bool read_logprobs(const Json *body, Order *order, Error *error) {
    const Json *given = json_member(body, "logprobs");
    order->logprobs =
        json_object_is_type(given, json_type_boolean) ? json_object_get_boolean(given) : given != NULL;
    return !order->logprobs ||
           field_integer(body, "logprobs", 0, REQUEST_MAX_ALTERNATIVES, &order->alternatives, error);
}

static bool read_request(const ServedModel *model, Json *body, Order *order, Error *error) {
    static const UnmetField UNMET[] = {
        {"echo", "false"},
        {"suffix", "\"\""},
        {"best_of", "1"},
        {0},
    };
    return fields_refuse_unmet(body, UNMET, error) && openai_read_settings(model, body, order, error) &&
           read_logprobs(body, order, error) && read_prompt(model, body, order, error);
}

static void write_text(const Answer *answer, int choice, Buffer *out) {
    openai_write_blocks(answer->replies[choice], BLOCK_TEXT, "text", out);
}

static void write_empty_text(Buffer *out) {
    wire_text(out, "text", "");
}

static const CompletionForm FORM = {
    .id_prefix = "cmpl-",
    .whole_object = "text_completion",
    .chunk_object = "text_completion",
    .write_reply = write_text,
    .write_nothing = write_empty_text,
    .write_logprobs = logprobs_write_columns,
};

static void write_whole(const Answer *answer, Buffer *out) {
    openai_write_whole(answer, &FORM, out);
}

// The reply to a raw prompt has no events but text.
static void write_event(const Answer *answer, int choice, const ReplyEvent *event, Buffer *out) {
    openai_open_chunk(answer, &FORM, choice, out);
    wire_bytes(out, "text", event->text, event->length);
    openai_close_chunk(answer, &FORM, choice, out);
}

static void write_beat(const Answer *answer, Buffer *out) {
    openai_write_beat(answer, &FORM, out);
}

static void write_end(const Answer *answer, Buffer *out) {
    openai_write_end(answer, &FORM, out);
}

const Dialect completions_dialect = {
    .read = read_request,
    .write_whole = write_whole,
    .write_refusal = openai_write_refusal,
    .write_event = write_event,
    .write_beat = write_beat,
    .write_end = write_end,
    .write_break = openai_write_break,
};
