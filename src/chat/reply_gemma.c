// The steps for a call in Gemma 4's form, which they turn into one JSON object as it is written:
//
//     call:NAME{key:<|"|>text<|"|>,other:[1,{inner:true}]}
//
// Keys are bare, and strings stand unescaped between two marks. The parts are translated one by one, and the
// whole is checked at the end: a call that is cut off or malformed gets no end.
#include "chat/reply_steps.h"

#include <ctype.h>
#include <string.h>

#include "text/grammar/schema.h"

static Step step_part;

static void send_part(ReplyParser *parser) {
    buffer_append(&parser->value, parser->event.data, parser->event.length);
    reply_send(parser, REPLY_CALL_ARGUMENTS);
}

static bool step_marked_string(ReplyParser *parser, Cursor *cursor) {
    const char *start = cursor->at;
    const char *end = start;
    bool closed = false;
    while (!(closed = cursor_skip(cursor, STRING_MARK)) && !cursor->starved) {
        end = ++cursor->at;
    }
    argument_append_escaped(&parser->event, start, (size_t)(end - start));
    buffer_append_text(&parser->event, closed ? "\"" : "");
    send_part(parser);
    parser->step = closed ? step_part : step_marked_string;
    return closed;
}

// Now and then a model falls back on JSON's own strings.
static bool step_quoted_string(ReplyParser *parser, Cursor *cursor) {
    for (; cursor->at < cursor->end && parser->scan.in_string; cursor->at++) {
        json_scan_copy(&parser->scan, *cursor->at, &parser->event);
    }
    send_part(parser);
    parser->step = parser->scan.in_string ? step_quoted_string : step_part;
    return !parser->scan.in_string;
}

static char last_byte(const Buffer *buffer) {
    return buffer_text(buffer)[buffer->length - (buffer->length > 0)];
}

static void append_key(ReplyParser *parser, const char *key, size_t length) {
    // The event lends its room, to give the key a NUL.
    buffer_append(&parser->event, key, length);
    bool is_argument = parser->brackets.length == 1;
    parser->types = is_argument ? argument_types(parser->function, buffer_text(&parser->event)) : 0;
    buffer_truncate(&parser->event, 0);
    buffer_append_byte(&parser->event, '"');
    argument_append_escaped(&parser->event, key, length);
    buffer_append_byte(&parser->event, '"');
}

// A key, or a number or another word.
static bool take_bare(ReplyParser *parser, Cursor *cursor) {
    bool is_key = last_byte(&parser->brackets) == '{' && last_byte(&parser->value) != ':';
    const char *start = cursor->at;
    const char *end = start + 1;
    while (end < cursor->end && (*end == '\0' || strchr(is_key ? ":}<" : ",}]<", *end) == NULL)) {
        end++;
    }
    if (end == cursor->end) {
        return false;
    }
    cursor->at = end;
    while (isspace((unsigned char)end[-1])) {
        end--;
    }
    if (is_key) {
        append_key(parser, start, (size_t)(end - start));
    } else {
        argument_append(&parser->event, start, (size_t)(end - start), parser->types);
    }
    send_part(parser);
    return true;
}

static void take_sign(ReplyParser *parser, char sign) {
    buffer_append_byte(&parser->event, sign);
    send_part(parser);
    parser->types = sign == ':' ? parser->types : 0;
    if (sign == '{' || sign == '[') {
        buffer_append_byte(&parser->brackets, sign);
        parser->failed |= parser->brackets.failed;
    } else if (sign == '}' || sign == ']') {
        buffer_truncate(&parser->brackets, parser->brackets.length - (parser->brackets.length > 0));
    } else if (sign == '"') {
        parser->scan = (JsonScan){.in_string = true};
        parser->step = step_quoted_string;
    }
    if (parser->brackets.length == 0) {
        json_call_end_if_whole(parser);
        parser->step = reply_step_after_call;
    }
}

static bool step_part(ReplyParser *parser, Cursor *cursor) {
    char first = *cursor->at;
    if (isspace((unsigned char)first)) {
        cursor->at++;
    } else if (cursor_skip(cursor, STRING_MARK)) {
        buffer_append_byte(&parser->event, '"');
        send_part(parser);
        parser->step = step_marked_string;
    } else if (cursor->starved) {
        return false;
    } else if (first == '<') {
        parser->step = reply_step_after_call;
    } else if (first != '\0' && strchr("{}[],:\"", first) != NULL) {
        cursor->at++;
        take_sign(parser, first);
    } else {
        return take_bare(parser, cursor);
    }
    return true;
}

bool gemma_call_read_head(Cursor *cursor, CallHead *head) {
    return cursor_skip(cursor, " call:") && cursor_skip_name(cursor, '{', &head->name, &head->name_length);
}

void gemma_call_begin(ReplyParser *parser) {
    buffer_truncate(&parser->value, 0);
    buffer_truncate(&parser->brackets, 0);
    parser->step = step_part;
    take_sign(parser, '{');
}
