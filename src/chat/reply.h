// The one reply parser: the bytes of a model's tokens go in, and events come out as soon as they are sure.
//
// However the bytes are cut, the events are the same once neighbours of one kind are joined. Every event's
// text is whole, valid UTF-8. The work is linear in what is held back, for which a long stretch may come out
// a little late.
#pragma once

#include <stddef.h>

#include "base/error.h"
#include "base/json.h"

// How a model writes a tool call.
typedef enum CallForm {
    CALL_FORM_NONE,   // no calls are looked for
    CALL_FORM_XML,    // Qwen3.5: <tool_call><function=NAME><parameter=KEY>VALUE</parameter>...
    CALL_FORM_HERMES, // <tool_call>{"name": NAME, "arguments": {...}}</tool_call>
    CALL_FORM_LLAMA,  // a reply that is {"name": NAME, "parameters": {...}}
    CALL_FORM_GEMMA,  // Gemma 4: <|tool_call>call:NAME{KEY:<|"|>TEXT<|"|>,...}<tool_call|>
} CallForm;

typedef enum ThinkingForm {
    THINKING_NEVER,    // <think> is text like any other
    THINKING_POSSIBLE, // the reply may begin with <think>
    THINKING_OPEN,     // the prompt ended inside <think>, so the reply begins with thoughts
} ThinkingForm;

// How a model's thinking is set off. Below, <think> stands for either.
typedef enum ThinkingStyle {
    STYLE_THINK,   // <think>...</think>
    STYLE_CHANNEL, // Gemma 4: <|channel>thought...<channel|>
} ThinkingStyle;

// What a prompt implies about its reply. Zeroed, the reply is plain text, untrimmed: a raw completion.
typedef struct ReplyForm {
    ThinkingForm thinking;
    CallForm calls;
    ThinkingStyle style;
} ReplyForm;

typedef struct ThinkingTags {
    const char *open;
    const char *label; // follows `open`, and is no part of the thoughts; may be empty
    const char *close;
    const char *closing; // `close`, with the white space that the model puts around it
} ThinkingTags;

typedef struct CallTags {
    const char *open;
    const char *close;
} CallTags;

// Both are static. The second is of no use for Llama's form, which has no tags.
const ThinkingTags *reply_thinking_tags(ReplyForm form);
const CallTags *reply_call_tags(ReplyForm form);

typedef enum ReplyEventKind {
    REPLY_THINKING,
    REPLY_TEXT,
    REPLY_CALL_START,     // the text is the tool's whole name
    REPLY_CALL_ARGUMENTS, // the next piece of one JSON object
    REPLY_CALL_END,       // no text; a call that was cut off, or is malformed, never gets one
} ReplyEventKind;

typedef struct ReplyEvent {
    ReplyEventKind kind;
    const char *text; // borrowed while the sink runs; followed by a NUL, and may hold others
    size_t length;    // never 0, but for REPLY_CALL_END
    int call;         // which call this belongs to, from 0
} ReplyEvent;

typedef void ReplySink(void *context, const ReplyEvent *event);

// The pointers are borrowed for the parser's life.
typedef struct ReplyOptions {
    ReplyForm form;
    const Json *tools;        // Conversation.tools, for the types of arguments
    const char *const *stops; // the reply ends before the first of these to be completed, wherever it is
    int stop_count;
    ReplySink *sink;
    void *context;
} ReplyOptions;

typedef struct ReplyParser ReplyParser;

// The caller owns the parser.
ReplyParser *reply_parser_create(const ReplyOptions *options, Error *error);
void reply_parser_free(ReplyParser *parser);

// Takes the next bytes: those of every token but the one that ends the turn. Bytes after a stop string are
// ignored. Fails only if memory ran out.
bool reply_parser_feed(ReplyParser *parser, const char *bytes, size_t length, Error *error);

// Hands out what was held back. Call it once, however the reply ended.
bool reply_parser_finish(ReplyParser *parser, Error *error);

// The index in `stops` of the string that ended the reply, or -1. Ask after each feed.
int reply_parser_stop(const ReplyParser *parser);

// How many calls have had their REPLY_CALL_END.
int reply_parser_call_count(const ReplyParser *parser);
