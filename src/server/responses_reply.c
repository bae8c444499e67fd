// The response object of OpenAI's Responses, and the events that build it.
#include <stdio.h>
#include <string.h>

#include "server/openai.h"
#include "server/responses.h"
#include "server/wire.h"

typedef struct ResponseId {
    char text[64];
} ResponseId;

static ResponseId id_of(const Answer *answer) {
    ResponseId id;
    (void)snprintf(id.text, sizeof id.text, "resp_%s", answer->id);
    return id;
}

static void write_echoes(const Order *order, Buffer *out) {
    static const struct {
        const char *key;
        const char *otherwise;
    } ECHOES[] = {
        {"instructions", "null"},
        {"max_output_tokens", "null"},
        {"metadata", "{}"},
        {"previous_response_id", "null"},
        {"reasoning", "null"},
        {"tool_choice", "\"auto\""},
        {"text", "null"},
        {"tools", "[]"},
        {0},
    };
    for (size_t i = 0; ECHOES[i].key != NULL; i++) {
        Json *value = json_member(order->request, ECHOES[i].key);
        const char *text = value != NULL ? json_text(value, NULL) : ECHOES[i].otherwise;
        out->failed |= text == NULL;
        wire_json(out, ECHOES[i].key, text, text != NULL ? strlen(text) : 0);
    }
    wire_flag(out, "parallel_tool_calls", !order->single_call);
    wire_flag(out, "store", order->transcript.length > 0);
    wire_real(out, "temperature", order->settings.sampling.temperature);
    wire_real(out, "top_p", order->settings.sampling.top_p);
}

static void write_usage(const Answer *answer, Buffer *out) {
    const Reply *reply = answer->replies[0];
    int64_t prompt_tokens = answer->order->prompt.tokens.count;
    wire_open_object(out, "usage");
    wire_integer(out, "input_tokens", prompt_tokens);
    wire_open_object(out, "input_tokens_details");
    wire_integer(out, "cached_tokens", reply->ending.timings.cache_n);
    wire_integer(out, "cache_write_tokens", 0);
    wire_close_object(out);
    wire_integer(out, "output_tokens", reply->token_count);
    wire_open_object(out, "output_tokens_details");
    wire_integer(out, "reasoning_tokens", reply->thinking_token_count);
    wire_close_object(out);
    wire_integer(out, "total_tokens", prompt_tokens + reply->token_count);
    wire_close_object(out);
}

// Leaves the object open. Its output is the first `item_count` items.
static void open_response(const Answer *answer, const char *status, int item_count, const char *key,
                          Buffer *out) {
    wire_open_object(out, key);
    wire_text(out, "id", id_of(answer).text);
    wire_text(out, "object", "response");
    wire_integer(out, "created_at", answer->created);
    wire_text(out, "model", answer->model);
    wire_text(out, "status", status);
    wire_open_array(out, "output");
    for (int i = 0; i < item_count; i++) {
        responses_write_item(answer, i, ITEM_DONE, NULL, out);
    }
    wire_close_array(out);
    write_echoes(answer->order, out);
}

static void write_finished(const Answer *answer, const char *key, Buffer *out) {
    const Reply *reply = answer->replies[0];
    bool cut_off = reply->finish == FINISH_LENGTH;
    open_response(answer, cut_off ? "incomplete" : "completed", reply->block_count, key, out);
    if (cut_off) {
        wire_open_object(out, "incomplete_details");
        wire_text(out, "reason", "max_output_tokens");
        wire_close_object(out);
    }
    write_usage(answer, out);
    wire_close_object(out);
}

static void write_whole(const Answer *answer, Buffer *out) {
    write_finished(answer, NULL, out);
}

// The history, with the output added to its array.
static bool keep(const Answer *answer, Archive *archive, Error *error) {
    const Buffer *transcript = &answer->order->transcript;
    if (transcript->length == 0) {
        return true;
    }
    Buffer items = {0};
    buffer_append(&items, transcript->data, transcript->length - strlen("]"));
    for (int i = 0; i < answer->replies[0]->block_count; i++) {
        responses_write_item(answer, i, ITEM_DONE, NULL, &items);
    }
    wire_close_array(&items);
    return archive_add(archive, id_of(answer).text, &items, error);
}

// ---- Streamed ----

// Its type is response.SUBJECT, or response.SUBJECT.STAGE.
static void open_event(const Answer *answer, const char *subject, const char *stage, Buffer *out) {
    char type[64];
    (void)snprintf(type, sizeof type, "response.%s%s%s", subject, stage != NULL ? "." : "",
                   stage != NULL ? stage : "");
    wire_open_event(out, type);
    wire_text(out, "type", type);
    wire_integer(out, "sequence_number", answer->place->event_count++);
}

static int open_index(const Answer *answer) {
    return answer->place->block_count - 1;
}

static const Block *open_block(const Answer *answer) {
    return &answer->replies[0]->blocks[open_index(answer)];
}

static const char *stage_name(ItemStage stage) {
    return stage == ITEM_DONE ? "done" : "added";
}

static void write_item_event(const Answer *answer, ItemStage stage, Buffer *out) {
    open_event(answer, "output_item", stage_name(stage), out);
    wire_integer(out, "output_index", open_index(answer));
    responses_write_item(answer, open_index(answer), stage, "item", out);
    wire_close_event(out);
}

static void open_inner_event(const Answer *answer, const char *subject, const char *stage, Buffer *out) {
    open_event(answer, subject, stage, out);
    responses_write_item_id(answer, open_index(answer), "item_id", out);
    wire_integer(out, "output_index", open_index(answer));
    if (open_block(answer)->kind != BLOCK_CALL) {
        wire_integer(out, "content_index", 0);
    }
}

static void write_part_event(const Answer *answer, ItemStage stage, Buffer *out) {
    if (open_block(answer)->kind != BLOCK_CALL) {
        open_inner_event(answer, "content_part", stage_name(stage), out);
        responses_write_part(answer, open_block(answer), stage, "part", out);
        wire_close_event(out);
    }
}

// An event about the open item's text. Returns the key under which the whole of that text goes.
static const char *open_text_event(const Answer *answer, const char *stage, Buffer *out) {
    const Block *block = open_block(answer);
    if (responses_is_custom_call(answer, block)) {
        open_inner_event(answer, "custom_tool_call_input", stage, out);
        return "input";
    }
    if (block->kind == BLOCK_CALL) {
        open_inner_event(answer, "function_call_arguments", stage, out);
        return "arguments";
    }
    open_inner_event(answer, block->kind == BLOCK_THINKING ? "reasoning_text" : "output_text", stage, out);
    if (block->kind == BLOCK_TEXT) {
        TokenRun run = {0, block->first_token, block->end_token};
        logprobs_write_list(answer, strcmp(stage, "done") == 0 ? run : logprobs_take_unsent(answer, 0),
                            "logprobs", out);
    }
    return "text";
}

static void close_item(const Answer *answer, Buffer *out) {
    if (!answer->place->in_block) {
        return;
    }
    const Block *block = open_block(answer);
    if (block->whole && responses_is_custom_call(answer, block)) {
        open_text_event(answer, "delta", out);
        responses_write_text(answer, block, "delta", out);
        wire_close_event(out);
    }
    if (block->whole || block->kind != BLOCK_CALL) {
        const char *key = open_text_event(answer, "done", out);
        responses_write_text(answer, block, key, out);
        wire_close_event(out);
    }
    write_part_event(answer, ITEM_DONE, out);
    write_item_event(answer, ITEM_DONE, out);
    answer->place->in_block = false;
}

static void write_event(const Answer *answer, int choice, const ReplyEvent *event, Buffer *out) {
    StreamPlace *place = answer->place;
    if (place->block_count < answer->replies[choice]->block_count) {
        close_item(answer, out);
        place->block_count++;
        place->in_block = true;
        place->scored_counts[choice] = open_block(answer)->first_token;
        write_item_event(answer, ITEM_ADDED, out);
        write_part_event(answer, ITEM_ADDED, out);
    }
    if (event->kind == REPLY_CALL_END) {
        close_item(answer, out);
    } else if (event->kind != REPLY_CALL_START && !responses_is_custom_call(answer, open_block(answer))) {
        open_text_event(answer, "delta", out);
        wire_bytes(out, "delta", event->text, event->length);
        wire_close_event(out);
    }
}

static void write_progress(const Answer *answer, const char *subject, Buffer *out) {
    open_event(answer, subject, NULL, out);
    open_response(answer, "in_progress", 0, "response", out);
    wire_close_object(out);
    wire_close_event(out);
}

// Codex does not count a comment line as a sign of life.
static void write_beat(const Answer *answer, Buffer *out) {
    write_progress(answer, "in_progress", out);
}

static void write_start(const Answer *answer, Buffer *out) {
    write_progress(answer, "created", out);
    write_progress(answer, "in_progress", out);
}

static void write_end(const Answer *answer, Buffer *out) {
    close_item(answer, out);
    open_event(answer, answer->replies[0]->finish == FINISH_LENGTH ? "incomplete" : "completed", NULL, out);
    write_finished(answer, "response", out);
    wire_close_event(out);
}

static void write_break(const Answer *answer, const Refusal *refusal, Buffer *out) {
    open_event(answer, "failed", NULL, out);
    open_response(answer, "failed", 0, "response", out);
    wire_open_object(out, "error");
    wire_text(out, "code", "server_error");
    wire_text(out, "message", refusal->error.message);
    wire_close_object(out);
    wire_close_object(out);
    wire_close_event(out);
}

const Dialect responses_dialect = {
    .read = responses_read_request,
    .write_whole = write_whole,
    .write_refusal = openai_write_refusal,
    .write_start = write_start,
    .write_event = write_event,
    .write_beat = write_beat,
    .write_end = write_end,
    .write_break = write_break,
    .keep = keep,
};
