// The steps for a call that is a JSON object: {"name": NAME, "arguments": {...}}, or Llama's "parameters".
//
// In that order its arguments are streamed as they are written. In any other it is read whole first.
#include "chat/reply_steps.h"

#include <string.h>

void json_scan_copy(JsonScan *scan, char byte, Buffer *copy) {
    if (scan->in_string && !scan->escaped && (unsigned char)byte < 0x20) {
        argument_append_escaped(copy, &byte, 1);
    } else {
        buffer_append_byte(copy, byte);
    }
    if (scan->escaped) {
        scan->escaped = false;
    } else if (scan->in_string) {
        scan->escaped = byte == '\\';
        scan->in_string = byte != '"';
    } else {
        scan->in_string = byte == '"';
        scan->depth += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
    }
}

// Copies from the cursor until the scanned value closes, or a tag shows that it never will. Returns false if
// the bytes run out first.
static bool copy_value(JsonScan *scan, Cursor *cursor, Buffer *copy) {
    for (; cursor->at < cursor->end; cursor->at++) {
        char byte = *cursor->at;
        if (byte == '<' && !scan->in_string) {
            return true;
        }
        json_scan_copy(scan, byte, copy);
        if (scan->depth == 0) {
            cursor->at++;
            return true;
        }
    }
    cursor->starved = true;
    return false;
}

// The caller owns the object. NULL if the text is anything else.
static Json *parse_object(ReplyParser *parser, const char *text, size_t length) {
    Json *value = NULL;
    Error fault;
    if (!json_parse(text, length, &value, &fault)) {
        parser->failed |= fault.kind == ERROR_MEMORY;
    } else if (!json_object_is_type(value, json_type_object)) {
        json_object_put(value);
        value = NULL;
    }
    return value;
}

void json_call_end_if_whole(ReplyParser *parser) {
    Json *arguments = parse_object(parser, buffer_text(&parser->value), parser->value.length);
    if (arguments != NULL) {
        reply_end_call(parser);
    }
    json_object_put(arguments);
}

// Drops what is left of the object around the arguments.
static bool step_after_arguments(ReplyParser *parser, Cursor *cursor) {
    bool closed = copy_value(&parser->scan, cursor, &parser->value);
    buffer_truncate(&parser->value, 0);
    parser->step = closed ? reply_step_after_call : step_after_arguments;
    return closed;
}

static bool step_arguments(ReplyParser *parser, Cursor *cursor) {
    bool closed = copy_value(&parser->scan, cursor, &parser->event);
    buffer_append(&parser->value, parser->event.data, parser->event.length);
    reply_send(parser, REPLY_CALL_ARGUMENTS);
    if (!closed) {
        return false;
    }
    json_call_end_if_whole(parser);
    parser->scan = (JsonScan){.depth = 1};
    parser->step = step_after_arguments;
    return true;
}

// Leaves the cursor at the arguments' opening brace.
static bool read_usual_head(Cursor *cursor, CallHead *head) {
    Cursor ahead = *cursor;
    bool found =
        cursor_skip(&ahead, "{ \"name\" : \"") &&
        cursor_skip_name(&ahead, '"', &head->name, &head->name_length) &&
        (cursor_skip(&ahead, " , \"arguments\" : {") || cursor_skip(&ahead, " , \"parameters\" : {"));
    cursor->starved = ahead.starved;
    cursor->at = found ? ahead.at - 1 : cursor->at;
    return found;
}

static bool begins_like_call(Cursor *cursor) {
    Cursor ahead = *cursor;
    bool found =
        cursor_skip(&ahead, "{ \"") &&
        (cursor_skip(&ahead, "name\"") || cursor_skip(&ahead, "arguments\"") ||
         cursor_skip(&ahead, "parameters\"") || cursor_skip(&ahead, "type\"") || cursor_skip(&ahead, "id\""));
    cursor->starved = ahead.starved;
    return found;
}

// Makes the call's "arguments" an object, if they are absent, under Llama's name or inside a string.
static bool settle_arguments(ReplyParser *parser, Json *call) {
    Json *given = json_member(call, "arguments");
    given = given != NULL ? given : json_member(call, "parameters");
    Json *arguments = NULL;
    if (json_object_is_type(given, json_type_string)) {
        arguments =
            parse_object(parser, json_object_get_string(given), (size_t)json_object_get_string_len(given));
    } else if (given == NULL || json_object_is_type(given, json_type_object)) {
        arguments = given != NULL ? json_object_get(given) : json_object_new_object();
    }
    return json_adopt(call, "arguments", arguments);
}

static bool read_whole_call(ReplyParser *parser, Cursor *cursor, CallHead *head) {
    JsonScan scan = {0};
    buffer_truncate(&parser->value, 0);
    if (!begins_like_call(cursor) || !copy_value(&scan, cursor, &parser->value)) {
        return false;
    }
    head->whole = parse_object(parser, buffer_text(&parser->value), parser->value.length);
    head->name = json_member_text(head->whole, "name");
    head->name_length = head->name != NULL ? strlen(head->name) : 0;
    return head->name_length > 0 && settle_arguments(parser, head->whole);
}

bool json_call_read_head(ReplyParser *parser, Cursor *cursor, CallHead *head) {
    cursor_skip(cursor, " [");
    return cursor_skip(cursor, " ") &&
           (read_usual_head(cursor, head) || read_whole_call(parser, cursor, head));
}

void json_call_begin(ReplyParser *parser, const CallHead *head) {
    buffer_truncate(&parser->value, 0);
    if (head->whole == NULL) {
        parser->scan = (JsonScan){0};
        parser->step = step_arguments;
        return;
    }
    size_t length = 0;
    const char *arguments = json_text(json_member(head->whole, "arguments"), &length);
    parser->failed |= arguments == NULL;
    buffer_append(&parser->event, arguments, arguments != NULL ? length : 0);
    reply_send(parser, REPLY_CALL_ARGUMENTS);
    reply_end_call(parser);
    parser->step = reply_step_after_call;
}
