// OpenAI's Chat Completions: POST /v1/chat/completions.
#include <stdio.h>

#include "server/demands.h"
#include "server/fields.h"
#include "server/openai.h"
#include "server/wire.h"

static bool read_logprobs(const Json *body, Order *order, Error *error) {
    return field_flag(body, "logprobs", &order->logprobs, error) &&
           field_integer(body, "top_logprobs", 0, REQUEST_MAX_ALTERNATIVES, &order->alternatives, error) &&
           (order->logprobs || order->alternatives == 0 ||
            error_set(error, ERROR_INVALID, "'top_logprobs' needs 'logprobs' to be true"));
}

static bool read_request(const ServedModel *model, Json *body, Order *order, Error *error) {
    static const UnmetField UNMET[] = {
        {"moderation", NULL},
        {"modalities", "[\"text\"]"},
        {"audio", NULL},
        {"functions", "[]"},
        {"function_call", "\"none\""},
        {"web_search_options", NULL},
        {"chat_template", NULL},
        {0},
    };
    return fields_refuse_unmet(body, UNMET, error) && openai_read_settings(model, body, order, error) &&
           read_logprobs(body, order, error) && demands_read_format(body, "response_format", order, error) &&
           openai_read_conversation(model, body, order, error);
}

// The members that say which call this is. Leaves its `function` open for the arguments.
static void open_call(const Answer *answer, int choice, int call, const char *tool, Buffer *out) {
    char id[64];
    (void)snprintf(id, sizeof id, "call_%s%x%x", answer->id, (unsigned)choice, (unsigned)call);
    wire_text(out, "id", id);
    wire_text(out, "type", "function");
    wire_open_object(out, "function");
    wire_text(out, "name", tool);
}

// ---- Unstreamed ----

static int count_blocks(const Reply *reply, BlockKind kind) {
    int count = 0;
    for (int i = 0; i < reply->block_count; i++) {
        count += reply->blocks[i].kind == kind;
    }
    return count;
}

static void write_calls(const Answer *answer, int choice, Buffer *out) {
    const Reply *reply = answer->replies[choice];
    wire_open_array(out, "tool_calls");
    for (const Block *block = reply->blocks; block < reply->blocks + reply->block_count; block++) {
        if (block->kind == BLOCK_CALL) {
            wire_open_object(out, NULL);
            open_call(answer, choice, block->call, buffer_text(&block->tool), out);
            wire_bytes(out, "arguments", buffer_text(&block->text), block->text.length);
            wire_close_object(out);
            wire_close_object(out);
        }
    }
    wire_close_array(out);
}

static void write_message(const Answer *answer, int choice, Buffer *out) {
    const Reply *reply = answer->replies[choice];
    bool calls = count_blocks(reply, BLOCK_CALL) > 0;
    wire_open_object(out, "message");
    wire_text(out, "role", "assistant");
    if (calls && count_blocks(reply, BLOCK_TEXT) == 0) {
        wire_null(out, "content");
    } else {
        openai_write_blocks(reply, BLOCK_TEXT, "content", out);
    }
    if (count_blocks(reply, BLOCK_THINKING) > 0) {
        openai_write_blocks(reply, BLOCK_THINKING, "reasoning_content", out);
    }
    if (calls) {
        write_calls(answer, choice, out);
    }
    wire_close_object(out);
}

static void write_empty_delta(Buffer *out) {
    wire_open_object(out, "delta");
    wire_close_object(out);
}

static void write_logprobs(const Answer *answer, TokenRun run, const char *key, Buffer *out) {
    wire_open_object(out, key);
    logprobs_write_list(answer, run, "content", out);
    wire_null(out, "refusal");
    wire_close_object(out);
}

static const CompletionForm FORM = {
    .id_prefix = "chatcmpl-",
    .whole_object = "chat.completion",
    .chunk_object = "chat.completion.chunk",
    .write_reply = write_message,
    .write_nothing = write_empty_delta,
    .write_logprobs = write_logprobs,
};

static void write_whole(const Answer *answer, Buffer *out) {
    openai_write_whole(answer, &FORM, out);
}

// ---- Streamed ----

static void write_start(const Answer *answer, Buffer *out) {
    for (int choice = 0; choice < answer->order->choice_count; choice++) {
        openai_open_chunk(answer, &FORM, choice, out);
        wire_open_object(out, "delta");
        wire_text(out, "role", "assistant");
        wire_text(out, "content", "");
        wire_close_object(out);
        openai_close_chunk(answer, &FORM, choice, out);
    }
}

static void write_call_delta(const Answer *answer, int choice, const ReplyEvent *event, Buffer *out) {
    wire_open_array(out, "tool_calls");
    wire_open_object(out, NULL);
    wire_integer(out, "index", event->call);
    if (event->kind == REPLY_CALL_START) {
        open_call(answer, choice, event->call, event->text, out);
        wire_text(out, "arguments", "");
    } else {
        wire_open_object(out, "function");
        wire_bytes(out, "arguments", event->text, event->length);
    }
    wire_close_object(out);
    wire_close_object(out);
    wire_close_array(out);
}

static void write_event(const Answer *answer, int choice, const ReplyEvent *event, Buffer *out) {
    if (event->kind == REPLY_CALL_END) {
        return;
    }
    openai_open_chunk(answer, &FORM, choice, out);
    wire_open_object(out, "delta");
    if (event->kind == REPLY_TEXT) {
        wire_bytes(out, "content", event->text, event->length);
    } else if (event->kind == REPLY_THINKING) {
        wire_bytes(out, "reasoning_content", event->text, event->length);
    } else {
        write_call_delta(answer, choice, event, out);
    }
    wire_close_object(out);
    openai_close_chunk(answer, &FORM, choice, out);
}

static void write_beat(const Answer *answer, Buffer *out) {
    openai_write_beat(answer, &FORM, out);
}

static void write_end(const Answer *answer, Buffer *out) {
    openai_write_end(answer, &FORM, out);
}

const Dialect chat_completions_dialect = {
    .read = read_request,
    .write_whole = write_whole,
    .write_refusal = openai_write_refusal,
    .write_start = write_start,
    .write_event = write_event,
    .write_beat = write_beat,
    .write_end = write_end,
    .write_break = openai_write_break,
};
