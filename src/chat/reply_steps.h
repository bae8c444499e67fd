// The inside of the reply parser. Private to this folder.
//
// Bytes pass three stages, each of which holds back what it cannot judge yet: they are made whole characters,
// then cut at a stop string, then read by the step of the present state. A step decides nothing that more
// bytes could change, and that is why the cuts between feeds leave no trace.
#pragma once

#include "chat/arguments.h"
#include "chat/reply.h"

// What is left to read. `starved` is set by any look that ran into the end, and stays set.
typedef struct Cursor {
    const char *at;
    const char *end;
    bool starved;
} Cursor;

// How far a JSON value has been followed. A zeroed one is before its first bracket.
typedef struct JsonScan {
    int depth;
    bool in_string;
    bool escaped;
} JsonScan;

// Returns false if it can do no more until other bytes come. The parser keeps the cursor's place either way.
typedef bool Step(ReplyParser *parser, Cursor *cursor);

struct ReplyParser {
    ReplyOptions options;
    Step *step;
    Buffer unfinished; // the start of a character
    Buffer suspect;    // what may be the start of a stop string
    Buffer unread;
    Buffer event; // the text of the next event
    int stop;
    bool finished; // no more bytes will come
    bool failed;

    size_t held;    // how much of `unread` the steps left when they last ran
    size_t scanned; // how much of `unread` a step that holds it all back has been through

    int calls_started;
    int calls_ended;
    const Json *function; // the schema of the open call's tool, or NULL
    int argument_count;
    TypeSet types; // of the open argument
    bool framed;   // a newline followed its opening tag
    JsonScan scan;
    Buffer value;    // an argument that cannot be streamed, or arguments that are yet to be checked
    Buffer brackets; // those that are open in Gemma's form
};

// The beginning of a call, up to its arguments.
typedef struct CallHead {
    const char *name; // points into the unread bytes, or into `whole`
    size_t name_length;
    Json *whole; // owned; a call in JSON that had to be read to its end to learn its name, or NULL
} CallHead;

// Moves past `pattern` if it comes next. A space in it stands for any amount of white space, or none.
bool cursor_skip(Cursor *cursor, const char *pattern);

// The same for white space and then `tag`.
bool cursor_skip_tag(Cursor *cursor, const char *tag);

// Moves past a name and the `closer` after it.
bool cursor_skip_name(Cursor *cursor, char closer, const char **name, size_t *length);

// Whether a step must wait, because what it looked at may yet turn out otherwise.
static inline bool reply_must_wait(const ReplyParser *parser, const Cursor *cursor) {
    return cursor->starved && !parser->finished;
}

// Sends `parser->event` and empties it. An empty one is not sent, unless it ends a call.
void reply_send(ReplyParser *parser, ReplyEventKind kind);

// The steps outside calls: the first one, and the one for text that follows a tag.
Step reply_step_start;
Step reply_step_fresh_text;

// Each moves past the head of a call if one comes next; the opening tag is already behind the cursor.
bool xml_call_read_head(Cursor *cursor, CallHead *head);
bool gemma_call_read_head(Cursor *cursor, CallHead *head);
bool json_call_read_head(ReplyParser *parser, Cursor *cursor, CallHead *head);

// Each goes on from a head whose REPLY_CALL_START was sent.
void xml_call_begin(ReplyParser *parser);
void gemma_call_begin(ReplyParser *parser);
void json_call_begin(ReplyParser *parser, const CallHead *head);

// Sends REPLY_CALL_END.
void reply_end_call(ReplyParser *parser);

// The same, if `parser->value` is one JSON object.
void json_call_end_if_whole(ReplyParser *parser);

// Follows and copies a byte. Models break lines inside strings, which JSON forbids: those breaks are escaped.
void json_scan_copy(JsonScan *scan, char byte, Buffer *copy);

// Looks for what closes a call that has ended, or begins another.
Step reply_step_after_call;
