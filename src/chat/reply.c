// The stages before the steps: whole characters, and stop strings.
#include "chat/reply.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/utf8.h"
#include "chat/reply_steps.h"

enum {
    MAX_NAME_LENGTH = 256,
    MAX_READS_OF_A_BYTE = 64,
};

const ThinkingTags *reply_thinking_tags(ReplyForm form) {
    static const ThinkingTags TAGS[] = {
        [STYLE_THINK] = {"<think>", "", "</think>", "\n</think>\n\n"},
        [STYLE_CHANNEL] = {"<|channel>", "thought", "<channel|>", "\n<channel|>"},
    };
    return &TAGS[form.style];
}

const CallTags *reply_call_tags(ReplyForm form) {
    static const CallTags USUAL = {"<tool_call>", "</tool_call>"};
    static const CallTags GEMMA = {"<|tool_call>", "<tool_call|>"};
    return form.calls == CALL_FORM_GEMMA ? &GEMMA : &USUAL;
}

bool cursor_skip(Cursor *cursor, const char *pattern) {
    const char *at = cursor->at;
    for (; *pattern != '\0'; pattern++) {
        while (*pattern == ' ' && at < cursor->end && isspace((unsigned char)*at)) {
            at++;
        }
        if (at == cursor->end) {
            cursor->starved = true;
            return false;
        }
        if (*pattern != ' ' && *at++ != *pattern) {
            return false;
        }
    }
    cursor->at = at;
    return true;
}

bool cursor_skip_tag(Cursor *cursor, const char *tag) {
    Cursor ahead = *cursor;
    bool found = cursor_skip(&ahead, " ") && cursor_skip(&ahead, tag);
    cursor->starved = ahead.starved;
    cursor->at = found ? ahead.at : cursor->at;
    return found;
}

bool cursor_skip_name(Cursor *cursor, char closer, const char **name, size_t *length) {
    const char *at = cursor->at;
    while (at < cursor->end && at - cursor->at < MAX_NAME_LENGTH && *at != closer && *at != '\\' &&
           (unsigned char)*at >= 0x20) {
        at++;
    }
    cursor->starved |= at == cursor->end;
    if (at == cursor->end || at == cursor->at || *at != closer) {
        return false;
    }
    *name = cursor->at;
    *length = (size_t)(at - cursor->at);
    cursor->at = at + 1;
    return true;
}

void reply_send(ReplyParser *parser, ReplyEventKind kind) {
    parser->failed |= parser->event.failed || parser->value.failed;
    if (!parser->failed && (parser->event.length > 0 || kind == REPLY_CALL_END)) {
        bool in_call = kind != REPLY_THINKING && kind != REPLY_TEXT;
        ReplyEvent event = {.kind = kind,
                            .text = buffer_text(&parser->event),
                            .length = parser->event.length,
                            .call = in_call ? parser->calls_started - 1 : 0};
        parser->options.sink(parser->options.context, &event);
    }
    buffer_truncate(&parser->event, 0);
}

ReplyParser *reply_parser_create(const ReplyOptions *options, Error *error) {
    for (int i = 0; i < options->stop_count; i++) {
        if (!utf8_is_valid(options->stops[i], strlen(options->stops[i]))) {
            error_set(error, ERROR_INVALID, "a stop string is not UTF-8");
            return NULL;
        }
    }
    ReplyParser *parser = memory_allocate(1, sizeof *parser, error);
    if (parser != NULL) {
        *parser = (ReplyParser){.options = *options, .step = reply_step_start, .stop = -1};
    }
    return parser;
}

void reply_parser_free(ReplyParser *parser) {
    if (parser == NULL) {
        return;
    }
    buffer_free(&parser->unfinished);
    buffer_free(&parser->suspect);
    buffer_free(&parser->unread);
    buffer_free(&parser->event);
    buffer_free(&parser->value);
    buffer_free(&parser->brackets);
    free(parser);
}

// Sets `parser->stop` to the string that is completed first, and returns where it starts. Of two that end
// together the longer wins.
static size_t find_stop(ReplyParser *parser, const char *text, size_t length) {
    size_t start = length;
    size_t end = SIZE_MAX;
    for (int i = 0; i < parser->options.stop_count; i++) {
        size_t size = strlen(parser->options.stops[i]);
        const char *found = size > 0 ? memmem(text, length, parser->options.stops[i], size) : NULL;
        size_t at = found != NULL ? (size_t)(found - text) : 0;
        if (found != NULL && (at + size < end || (at + size == end && at < start))) {
            parser->stop = i;
            start = at;
            end = at + size;
        }
    }
    return start;
}

// Where the longest end of `text` starts that more bytes could make a stop string.
static size_t find_suspect(const ReplyOptions *options, const char *text, size_t length) {
    size_t start = length;
    for (int i = 0; i < options->stop_count; i++) {
        size_t size = strlen(options->stops[i]);
        for (size_t at = length > size ? length - size : 0; at < start; at++) {
            if (memcmp(text + at, options->stops[i], length - at) == 0) {
                start = at;
            }
        }
    }
    return start;
}

static void pass_characters(ReplyParser *parser) {
    const char *bytes = buffer_text(&parser->unfinished);
    size_t length = parser->unfinished.length;
    size_t whole = parser->finished ? length : length - utf8_unfinished_tail(bytes, length);
    utf8_append_repaired(&parser->suspect, bytes, whole);
    buffer_drop_front(&parser->unfinished, whole);
}

static void pass_stops(ReplyParser *parser) {
    const char *text = buffer_text(&parser->suspect);
    size_t sure = find_stop(parser, text, parser->suspect.length);
    parser->finished |= parser->stop >= 0;
    if (!parser->finished) {
        sure = find_suspect(&parser->options, text, parser->suspect.length);
    }
    buffer_append(&parser->unread, text, sure);
    buffer_drop_front(&parser->suspect, sure);
}

// A step reads again all that it held back, and a model can write white space for ever. So the more is held,
// the more must have come since: that keeps the work linear, and delays nothing while little is held.
static void run_steps(ReplyParser *parser) {
    if (!parser->finished && parser->unread.length - parser->held < parser->held / MAX_READS_OF_A_BYTE) {
        return;
    }
    const char *text = buffer_text(&parser->unread);
    Cursor cursor = {.at = text, .end = text + parser->unread.length};
    while (cursor.at < cursor.end && parser->step(parser, &cursor)) {
        cursor.starved = false;
    }
    buffer_drop_front(&parser->unread, (size_t)(cursor.at - text));
    parser->held = parser->unread.length;
}

static bool advance(ReplyParser *parser, const char *bytes, size_t length, bool is_last, Error *error) {
    if (!parser->finished) {
        parser->finished = is_last;
        buffer_append(&parser->unfinished, bytes, length);
        pass_characters(parser);
        pass_stops(parser);
        run_steps(parser);
    }
    parser->failed |= parser->unfinished.failed || parser->suspect.failed || parser->unread.failed;
    return !parser->failed || error_out_of_memory(error);
}

bool reply_parser_feed(ReplyParser *parser, const char *bytes, size_t length, Error *error) {
    return advance(parser, bytes, length, false, error);
}

bool reply_parser_finish(ReplyParser *parser, Error *error) {
    return advance(parser, "", 0, true, error);
}

int reply_parser_stop(const ReplyParser *parser) {
    return parser->stop;
}

int reply_parser_call_count(const ReplyParser *parser) {
    return parser->calls_ended;
}
