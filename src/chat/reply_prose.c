// The steps for thinking and text, and for the places where a call may begin.
//
// White space next to a tag only frames it, and is dropped. All other white space is kept.
#include "chat/reply_steps.h"

#include <ctype.h>
#include <string.h>

static Step step_text;
static Step step_thinking;

static bool has_call_tags(const ReplyParser *parser) {
    return parser->options.form.calls != CALL_FORM_NONE && parser->options.form.calls != CALL_FORM_LLAMA;
}

static const CallTags *call_tags(const ReplyParser *parser) {
    return reply_call_tags(parser->options.form);
}

static const ThinkingTags *thinking_tags(const ReplyParser *parser) {
    return reply_thinking_tags(parser->options.form);
}

static void send_up_to(ReplyParser *parser, ReplyEventKind kind, Cursor *cursor, const char *end) {
    buffer_append(&parser->event, cursor->at, (size_t)(end - cursor->at));
    reply_send(parser, kind);
    cursor->at = end;
}

static const char *next_bracket(const char *at, const char *end) {
    const char *bracket = memchr(at, '<', (size_t)(end - at));
    return bracket != NULL ? bracket : end;
}

// Sends what comes before the next "<" and the white space in front of it.
static void send_up_to_tag(ReplyParser *parser, ReplyEventKind kind, Cursor *cursor) {
    const char *end = next_bracket(cursor->at, cursor->end);
    while (end > cursor->at && isspace((unsigned char)end[-1])) {
        end--;
    }
    send_up_to(parser, kind, cursor, end);
}

// Sends the white space and the "<" that began no tag after all.
static void send_false_tag(ReplyParser *parser, ReplyEventKind kind, Cursor *cursor) {
    const char *bracket = next_bracket(cursor->at, cursor->end);
    send_up_to(parser, kind, cursor, bracket + (bracket < cursor->end));
}

static bool read_head(ReplyParser *parser, Cursor *cursor, CallHead *head) {
    switch (parser->options.form.calls) {
    case CALL_FORM_XML:
        return xml_call_read_head(cursor, head);
    case CALL_FORM_GEMMA:
        return gemma_call_read_head(cursor, head);
    default:
        return json_call_read_head(parser, cursor, head);
    }
}

// Begins a call if one is certain to follow `opener`.
static bool begin_call(ReplyParser *parser, Cursor *cursor, const char *opener) {
    Cursor ahead = *cursor;
    CallHead head = {0};
    bool found = cursor_skip_tag(&ahead, opener) && read_head(parser, &ahead, &head);
    const Json *function = found ? tool_find(parser->options.tools, head.name, head.name_length) : NULL;
    // With no tag around it, only the name tells a call from an answer in JSON.
    found = found && !reply_must_wait(parser, &ahead) && (function != NULL || has_call_tags(parser));
    cursor->starved = ahead.starved;
    if (found) {
        cursor->at = ahead.at;
        parser->function = function;
        parser->calls_started++;
        buffer_append(&parser->event, head.name, head.name_length);
        reply_send(parser, REPLY_CALL_START);
        if (parser->options.form.calls == CALL_FORM_XML) {
            xml_call_begin(parser);
        } else if (parser->options.form.calls == CALL_FORM_GEMMA) {
            gemma_call_begin(parser);
        } else {
            json_call_begin(parser, &head);
        }
    }
    json_object_put(head.whole);
    return found;
}

static bool step_text(ReplyParser *parser, Cursor *cursor) {
    if (!has_call_tags(parser)) {
        send_up_to(parser, REPLY_TEXT, cursor, cursor->end);
        return false;
    }
    send_up_to_tag(parser, REPLY_TEXT, cursor);
    if (begin_call(parser, cursor, call_tags(parser)->open)) {
        return true;
    }
    if (reply_must_wait(parser, cursor)) {
        return false;
    }
    send_false_tag(parser, REPLY_TEXT, cursor);
    return true;
}

// Llama's calls stand only at the start of the text.
static bool step_first_text(ReplyParser *parser, Cursor *cursor) {
    if (parser->options.form.calls == CALL_FORM_LLAMA &&
        (begin_call(parser, cursor, "<|python_tag|>") || begin_call(parser, cursor, ""))) {
        return true;
    }
    if (reply_must_wait(parser, cursor)) {
        return false;
    }
    parser->step = step_text;
    return true;
}

bool reply_step_fresh_text(ReplyParser *parser, Cursor *cursor) {
    if (!cursor_skip(cursor, " ")) {
        return false;
    }
    parser->step = step_first_text;
    return true;
}

void reply_end_call(ReplyParser *parser) {
    reply_send(parser, REPLY_CALL_END);
    parser->calls_ended++;
}

bool reply_step_after_call(ReplyParser *parser, Cursor *cursor) {
    // Some models put several calls in one tag, or in a JSON array.
    if (begin_call(parser, cursor, "")) {
        return true;
    }
    if (reply_must_wait(parser, cursor)) {
        return false;
    }
    if (cursor_skip(cursor, " ,") || cursor_skip(cursor, " ;") || cursor_skip(cursor, " ]")) {
        return true;
    }
    if (!cursor_skip_tag(cursor, call_tags(parser)->close) && cursor->starved) {
        return false;
    }
    parser->step = reply_step_fresh_text;
    return true;
}

typedef enum Verdict {
    VERDICT_OPEN,
    VERDICT_THOUGHT,
    VERDICT_CALL,
} Verdict;

// Judges the bytes at `cursor`, which lie in a call that began inside the thinking, and moves past them.
static Verdict judge_place(const ReplyParser *parser, Cursor *cursor, char previous) {
    bool may_close = previous == '\n' || previous == '>' || previous == '}' || previous == ']';
    bool closes_call = may_close && cursor_skip(cursor, call_tags(parser)->close);
    Cursor ahead = *cursor;
    bool closes_thinking =
        (closes_call ? cursor_skip_tag : cursor_skip)(&ahead, thinking_tags(parser)->close);
    Verdict verdict = VERDICT_OPEN;
    if (!closes_call && !closes_thinking) {
        cursor->at++;
    } else if (closes_thinking || !cursor_skip_tag(&ahead, call_tags(parser)->open)) {
        bool is_last = !cursor_skip(&ahead, " ");
        verdict = is_last && closes_call && parser->finished ? VERDICT_CALL : VERDICT_THOUGHT;
    }
    cursor->starved |= ahead.starved;
    return verdict;
}

// A call inside the thinking counts only if the turn ends with it. If the model goes on, it was a thought.
static bool step_call_in_thinking(ReplyParser *parser, Cursor *cursor) {
    Cursor place = {.at = cursor->at + parser->scanned, .end = cursor->end};
    Verdict verdict = VERDICT_OPEN;
    while (verdict == VERDICT_OPEN && place.at < place.end) {
        verdict = judge_place(parser, &place, place.at[-1]);
        if (reply_must_wait(parser, &place)) {
            return false;
        }
        parser->scanned = (size_t)(place.at - cursor->at);
    }
    if (verdict == VERDICT_OPEN && !parser->finished) {
        return false;
    }
    if (verdict == VERDICT_CALL) {
        cursor->end = place.at; // which leaves out a last </think>
        parser->step = step_text;
    } else {
        send_false_tag(parser, REPLY_THINKING, cursor);
        parser->step = step_thinking;
    }
    return true;
}

static bool sees_declared_call(ReplyParser *parser, Cursor *cursor) {
    Cursor ahead = *cursor;
    CallHead head = {0};
    bool found = has_call_tags(parser) && cursor_skip_tag(&ahead, call_tags(parser)->open) &&
                 read_head(parser, &ahead, &head) &&
                 tool_find(parser->options.tools, head.name, head.name_length) != NULL;
    json_object_put(head.whole);
    cursor->starved = ahead.starved;
    parser->scanned = (size_t)(ahead.at - cursor->at);
    return found;
}

static bool step_thinking(ReplyParser *parser, Cursor *cursor) {
    send_up_to_tag(parser, REPLY_THINKING, cursor);
    if (cursor_skip_tag(cursor, thinking_tags(parser)->close)) {
        parser->step = reply_step_fresh_text;
        return true;
    }
    bool sees_call = sees_declared_call(parser, cursor);
    if (reply_must_wait(parser, cursor)) {
        return false;
    }
    if (sees_call) {
        parser->step = step_call_in_thinking;
    } else {
        send_false_tag(parser, REPLY_THINKING, cursor);
    }
    return true;
}

static bool step_fresh_thinking(ReplyParser *parser, Cursor *cursor) {
    if (!cursor_skip(cursor, " ")) {
        return false;
    }
    parser->step = step_thinking;
    return true;
}

static bool step_label(ReplyParser *parser, Cursor *cursor) {
    cursor_skip(cursor, thinking_tags(parser)->label);
    if (reply_must_wait(parser, cursor)) {
        return false;
    }
    parser->step = step_fresh_thinking;
    return true;
}

bool reply_step_start(ReplyParser *parser, Cursor *cursor) {
    ThinkingForm form = parser->options.form.thinking;
    bool opens = form != THINKING_NEVER && cursor_skip_tag(cursor, thinking_tags(parser)->open);
    if (reply_must_wait(parser, cursor)) {
        return false;
    }
    parser->step = opens ? step_label : form == THINKING_OPEN ? step_fresh_thinking : step_first_text;
    return true;
}
