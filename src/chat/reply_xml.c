// The steps for a call in Qwen3.5's form, which they turn into one JSON object as it is written:
//
//     <function=NAME>\n<parameter=KEY>\nVALUE\n</parameter>\n...</function>
//
// A call that is cut off leaves its step waiting, so nothing more of it is sent.
#include "chat/reply_steps.h"

static Step step_between_arguments;

static bool is_streamed(const ReplyParser *parser) {
    return parser->types == TYPE_SET(json_type_string);
}

// A value is not escaped, so it may hold the closing tag itself. The real one is followed by another tag of
// the call, and has a line break on one side if the opening tag had one.
static bool skip_end_of_value(const ReplyParser *parser, Cursor *cursor) {
    Cursor ahead = *cursor;
    bool closed = cursor_skip(&ahead, "\n</parameter>") ||
                  cursor_skip(&ahead, parser->framed ? "</parameter>\n" : "</parameter>");
    const char *end = ahead.at;
    closed = closed && (cursor_skip(&ahead, " <parameter=") || cursor_skip(&ahead, " </function>") ||
                        cursor_skip(&ahead, " </tool_call>"));
    cursor->starved = ahead.starved;
    cursor->at = closed ? end : cursor->at;
    return closed;
}

static bool step_value(ReplyParser *parser, Cursor *cursor) {
    const char *start = cursor->at;
    const char *end = start;
    bool closed = false;
    while (!(closed = skip_end_of_value(parser, cursor)) && !cursor->starved) {
        end = ++cursor->at;
    }
    if (is_streamed(parser)) {
        argument_append_escaped(&parser->event, start, (size_t)(end - start));
        buffer_append_text(&parser->event, closed ? "\"" : "");
    } else {
        buffer_append(&parser->value, start, (size_t)(end - start));
        if (closed) {
            argument_append(&parser->event, buffer_text(&parser->value), parser->value.length, parser->types);
        }
    }
    reply_send(parser, REPLY_CALL_ARGUMENTS);
    parser->step = closed ? step_between_arguments : step_value;
    return closed;
}

static bool step_value_start(ReplyParser *parser, Cursor *cursor) {
    parser->framed = cursor_skip(cursor, "\n");
    parser->step = step_value;
    return true;
}

static void begin_argument(ReplyParser *parser, const char *key, size_t length) {
    buffer_truncate(&parser->value, 0);
    buffer_append(&parser->value, key, length);
    parser->types = argument_types(parser->function, buffer_text(&parser->value));
    buffer_truncate(&parser->value, 0);
    buffer_append_text(&parser->event, parser->argument_count++ > 0 ? ",\"" : "\"");
    argument_append_escaped(&parser->event, key, length);
    buffer_append_text(&parser->event, is_streamed(parser) ? "\":\"" : "\":");
    reply_send(parser, REPLY_CALL_ARGUMENTS);
    parser->step = step_value_start;
}

static void end_call(ReplyParser *parser, Step *next) {
    buffer_append_byte(&parser->event, '}');
    reply_send(parser, REPLY_CALL_ARGUMENTS);
    reply_end_call(parser);
    parser->step = next;
}

static bool step_between_arguments(ReplyParser *parser, Cursor *cursor) {
    Cursor ahead = *cursor;
    const char *key = NULL;
    size_t length = 0;
    if (cursor_skip(&ahead, " <parameter=") && cursor_skip_name(&ahead, '>', &key, &length)) {
        cursor->at = ahead.at;
        begin_argument(parser, key, length);
    } else if (cursor_skip(cursor, " </function>")) {
        end_call(parser, reply_step_after_call);
    } else if (cursor_skip(cursor, " </tool_call>")) {
        end_call(parser, reply_step_fresh_text);
    } else if (ahead.starved || cursor->starved) {
        return false;
    } else {
        parser->step = reply_step_fresh_text;
    }
    return true;
}

bool xml_call_read_head(Cursor *cursor, CallHead *head) {
    return cursor_skip(cursor, " <function=") &&
           cursor_skip_name(cursor, '>', &head->name, &head->name_length);
}

void xml_call_begin(ReplyParser *parser) {
    parser->argument_count = 0;
    buffer_append_byte(&parser->event, '{');
    reply_send(parser, REPLY_CALL_ARGUMENTS);
    parser->step = step_between_arguments;
}
