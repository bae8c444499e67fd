// A reply's blocks as the output items of Responses.
#include <stdio.h>

#include "server/logprobs.h"
#include "server/responses.h"
#include "server/wire.h"

bool responses_is_custom_call(const Answer *answer, const Block *block) {
    return block->kind == BLOCK_CALL &&
           responses_tool_origin(answer->order, buffer_text(&block->tool)).custom;
}

static void write_id(const Answer *answer, const char *prefix, int index, const char *key, Buffer *out) {
    char id[64];
    (void)snprintf(id, sizeof id, "%s_%s%x", prefix, answer->id, (unsigned)index);
    wire_text(out, key, id);
}

void responses_write_item_id(const Answer *answer, int index, const char *key, Buffer *out) {
    static const char *const PREFIXES[] = {
        [BLOCK_THINKING] = "rs", [BLOCK_TEXT] = "msg", [BLOCK_CALL] = "fc"};
    const Block *block = &answer->replies[0]->blocks[index];
    write_id(answer, responses_is_custom_call(answer, block) ? "ctc" : PREFIXES[block->kind], index, key,
             out);
}

// A call that was cut off has none. If the model gave other arguments, the tool gets them as they are.
static void write_custom_input(const Block *block, const char *key, Buffer *out) {
    const char *text = buffer_text(&block->text);
    size_t length = block->whole ? block->text.length : 0;
    Json *arguments = NULL;
    Error fault;
    out->failed |=
        block->whole && !json_parse(text, length, &arguments, &fault) && fault.kind == ERROR_MEMORY;
    Json *input = json_member(arguments, RESPONSES_CUSTOM_ARGUMENT);
    if (json_object_is_type(input, json_type_string)) {
        text = json_object_get_string(input);
        length = (size_t)json_object_get_string_len(input);
    }
    wire_bytes(out, key, text, length);
    json_object_put(arguments);
}

void responses_write_text(const Answer *answer, const Block *block, const char *key, Buffer *out) {
    if (responses_is_custom_call(answer, block)) {
        write_custom_input(block, key, out);
    } else {
        wire_bytes(out, key, buffer_text(&block->text), block->text.length);
    }
}

static void write_empty_array(const char *key, Buffer *out) {
    wire_open_array(out, key);
    wire_close_array(out);
}

void responses_write_part(const Answer *answer, const Block *block, ItemStage stage, const char *key,
                          Buffer *out) {
    wire_open_object(out, key);
    wire_text(out, "type", block->kind == BLOCK_THINKING ? "reasoning_text" : "output_text");
    wire_bytes(out, "text", buffer_text(&block->text), stage == ITEM_DONE ? block->text.length : 0);
    if (block->kind == BLOCK_TEXT) {
        write_empty_array("annotations", out);
        TokenRun run = {0, block->first_token, stage == ITEM_DONE ? block->end_token : block->first_token};
        logprobs_write_list(answer, run, "logprobs", out);
    }
    wire_close_object(out);
}

static void write_prose(const Answer *answer, const Block *block, ItemStage stage, Buffer *out) {
    if (block->kind == BLOCK_THINKING) {
        wire_text(out, "type", "reasoning");
        write_empty_array("summary", out);
    } else {
        wire_text(out, "type", "message");
        wire_text(out, "role", "assistant");
    }
    wire_open_array(out, "content");
    if (stage == ITEM_DONE) {
        responses_write_part(answer, block, stage, NULL, out);
    }
    wire_close_array(out);
}

static void write_call(const Answer *answer, const Block *block, ItemStage stage, Buffer *out) {
    ToolOrigin origin = responses_tool_origin(answer->order, buffer_text(&block->tool));
    const char *key = origin.custom ? "input" : "arguments";
    wire_text(out, "type", origin.custom ? "custom_tool_call" : "function_call");
    write_id(answer, "call", block->call, "call_id", out);
    if (origin.group != NULL) {
        wire_text(out, "namespace", origin.group);
    }
    wire_text(out, "name", origin.name);
    if (stage == ITEM_DONE) {
        responses_write_text(answer, block, key, out);
    } else {
        wire_text(out, key, "");
    }
}

static const char *status_of(const Reply *reply, int index, ItemStage stage) {
    const Block *block = &reply->blocks[index];
    if (stage == ITEM_ADDED) {
        return "in_progress";
    }
    bool cut_off = block->kind == BLOCK_CALL
                       ? !block->whole
                       : index == reply->block_count - 1 && reply->finish == FINISH_LENGTH;
    return cut_off ? "incomplete" : "completed";
}

void responses_write_item(const Answer *answer, int index, ItemStage stage, const char *key, Buffer *out) {
    const Reply *reply = answer->replies[0];
    const Block *block = &reply->blocks[index];
    wire_open_object(out, key);
    responses_write_item_id(answer, index, "id", out);
    if (block->kind == BLOCK_CALL) {
        write_call(answer, block, stage, out);
    } else {
        write_prose(answer, block, stage, out);
    }
    wire_text(out, "status", status_of(reply, index, stage));
    wire_close_object(out);
}
