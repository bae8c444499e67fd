#include "server/openai.h"

#include <limits.h>
#include <stdio.h>

#include "server/fields.h"
#include "server/settings.h"
#include "server/wire.h"

bool openai_read_settings(const ServedModel *model, const Json *body, Order *order, Error *error) {
    int *max_tokens = &order->settings.max_tokens;
    Json *stream_options = NULL;
    return settings_read_sampling(model, body, order, error) &&
           settings_read_stops(body, "stop", order, error) &&
           field_integer(body, "n_predict", -1, INT_MAX, max_tokens, error) &&
           field_integer(body, "max_tokens", -1, INT_MAX, max_tokens, error) &&
           field_integer(body, "max_completion_tokens", -1, INT_MAX, max_tokens, error) &&
           field_integer(body, "n", 1, ORDER_MAX_CHOICES, &order->choice_count, error) &&
           field_flag(body, "stream", &order->stream, error) &&
           field_of_type(body, "stream_options", json_type_object, &stream_options, error) &&
           field_flag(stream_options, "include_usage", &order->stream_usage, error);
}

static void write_head(const Answer *answer, const char *id_prefix, const char *object, Buffer *out) {
    char id[64];
    (void)snprintf(id, sizeof id, "%s%s", id_prefix, answer->id);
    wire_text(out, "id", id);
    wire_text(out, "object", object);
    wire_integer(out, "created", answer->created);
    wire_text(out, "model", answer->model);
}

static void write_usage(const Answer *answer, Buffer *out) {
    int64_t prompt_tokens = answer->order->prompt.tokens.count;
    int64_t reply_tokens = 0;
    int64_t thinking_tokens = 0;
    for (int choice = 0; choice < answer->order->choice_count; choice++) {
        reply_tokens += answer->replies[choice]->token_count;
        thinking_tokens += answer->replies[choice]->thinking_token_count;
    }
    wire_open_object(out, "usage");
    wire_integer(out, "prompt_tokens", prompt_tokens);
    wire_integer(out, "completion_tokens", reply_tokens);
    wire_integer(out, "total_tokens", prompt_tokens + reply_tokens);
    wire_open_object(out, "completion_tokens_details");
    wire_integer(out, "reasoning_tokens", thinking_tokens);
    wire_close_object(out);
    wire_open_object(out, "prompt_tokens_details");
    wire_integer(out, "cached_tokens", answer->replies[0]->ending.timings.cache_n);
    wire_close_object(out);
    wire_close_object(out);
}

// As llama.cpp has them.
static void write_timings(const Answer *answer, Buffer *out) {
    const Timings *timings = &answer->replies[0]->ending.timings;
    wire_open_object(out, "timings");
    wire_integer(out, "cache_n", timings->cache_n);
    wire_integer(out, "prompt_n", timings->prompt_n);
    wire_real(out, "prompt_ms", timings->prompt_ms);
    wire_real(out, "prompt_per_second", timings_prompt_speed(timings));
    wire_integer(out, "predicted_n", timings->predicted_n);
    wire_real(out, "predicted_ms", timings->predicted_ms);
    wire_real(out, "predicted_per_second", timings_reply_speed(timings));
    wire_integer(out, "draft_n", timings->draft_n);
    wire_integer(out, "draft_n_accepted", timings->draft_n_accepted);
    wire_real(out, "queue_ms", timings->queue_ms);
    wire_real(out, "mask_ms", timings->mask_ms);
    wire_close_object(out);
}

static const char *finish_reason_of(const Reply *reply) {
    if (reply->finish == FINISH_CALLS) {
        return "tool_calls";
    }
    return reply->finish == FINISH_LENGTH ? "length" : "stop";
}

// An unstreamed reply has been given no log-probabilities yet, so it gets them all.
static void close_choice(const Answer *answer, const CompletionForm *form, int choice,
                         const char *finish_reason, Buffer *out) {
    TokenRun run = logprobs_take_unsent(answer, choice);
    if (answer->order->logprobs && (run.first < run.end || !answer->order->stream)) {
        form->write_logprobs(answer, run, "logprobs", out);
    } else {
        wire_null(out, "logprobs");
    }
    wire_text(out, "finish_reason", finish_reason);
    wire_close_object(out);
}

void openai_write_whole(const Answer *answer, const CompletionForm *form, Buffer *out) {
    wire_open_object(out, NULL);
    write_head(answer, form->id_prefix, form->whole_object, out);
    wire_open_array(out, "choices");
    for (int choice = 0; choice < answer->order->choice_count; choice++) {
        wire_open_object(out, NULL);
        wire_integer(out, "index", choice);
        form->write_reply(answer, choice, out);
        close_choice(answer, form, choice, finish_reason_of(answer->replies[choice]), out);
    }
    wire_close_array(out);
    write_usage(answer, out);
    write_timings(answer, out);
    wire_close_object(out);
}

void openai_write_blocks(const Reply *reply, BlockKind kind, const char *key, Buffer *out) {
    Buffer text = {0};
    reply_gather(reply, kind, &text);
    wire_bytes(out, key, buffer_text(&text), text.length);
    out->failed |= text.failed;
    buffer_free(&text);
}

static void open_choices(const Answer *answer, const CompletionForm *form, Buffer *out) {
    wire_open_event(out, NULL);
    write_head(answer, form->id_prefix, form->chunk_object, out);
    wire_open_array(out, "choices");
}

void openai_open_chunk(const Answer *answer, const CompletionForm *form, int choice, Buffer *out) {
    open_choices(answer, form, out);
    wire_open_object(out, NULL);
    wire_integer(out, "index", choice);
}

void openai_close_chunk(const Answer *answer, const CompletionForm *form, int choice, Buffer *out) {
    close_choice(answer, form, choice, NULL, out);
    wire_close_array(out);
    wire_close_event(out);
}

void openai_write_beat(const Answer *answer, const CompletionForm *form, Buffer *out) {
    openai_open_chunk(answer, form, 0, out);
    form->write_nothing(out);
    openai_close_chunk(answer, form, 0, out);
}

void openai_write_end(const Answer *answer, const CompletionForm *form, Buffer *out) {
    for (int choice = 0; choice < answer->order->choice_count; choice++) {
        if (choice > 0) {
            wire_close_event(out);
        }
        openai_open_chunk(answer, form, choice, out);
        form->write_nothing(out);
        close_choice(answer, form, choice, finish_reason_of(answer->replies[choice]), out);
        wire_close_array(out);
    }
    if (answer->order->stream_usage) {
        wire_close_event(out);
        open_choices(answer, form, out);
        wire_close_array(out);
        write_usage(answer, out);
    }
    write_timings(answer, out);
    wire_close_event(out);
    buffer_append_text(out, "data: [DONE]\n\n");
}

static void write_error(const Refusal *refusal, Buffer *out) {
    wire_open_object(out, "error");
    wire_text(out, "message", refusal->error.message);
    wire_text(out, "type", refusal->status < STATUS_SERVER_ERROR ? "invalid_request_error" : "server_error");
    wire_null(out, "param");
    wire_text(out, "code", refusal->code);
    wire_close_object(out);
}

void openai_write_refusal(const Refusal *refusal, Buffer *out) {
    wire_open_object(out, NULL);
    write_error(refusal, out);
    wire_close_object(out);
}

void openai_write_break(const Answer *answer, const Refusal *refusal, Buffer *out) {
    (void)answer;
    wire_open_event(out, NULL);
    write_error(refusal, out);
    wire_close_event(out);
}
