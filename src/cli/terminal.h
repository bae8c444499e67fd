// Writing to a person. Only results go to stdout; all else goes to stderr.
#pragma once

#include <stdio.h>

#include "engine/engine.h"

// One line on stderr, and in the log if one is open. Any thread may call this.
void terminal_say(const char *format, ...) PRINTF_LIKE(1);

// The same, for a detail that need not be on stderr if it is in the log.
void terminal_note(const char *format, ...) PRINTF_LIKE(1);

// Whether someone is there to answer a question.
bool terminal_is_attended(void);

// Asks a question whose usual answer is yes.
bool terminal_confirm(const char *question);

// The width of stderr's terminal.
int terminal_columns(void);

typedef struct DurationText {
    char text[24];
} DurationText;

// Minutes and seconds, rounded up: "3:07".
DurationText duration_text(double seconds);

// A logger that says each line.
Logger terminal_logger(void);

// Writes a model's words, and flushes. A terminal gets no control characters but newline and tab, since it
// would obey them; a file or a pipe gets every byte.
bool terminal_write(FILE *stream, const char *text, size_t length, Error *error);

// Each turns its kind of text on or off, if `stream` is a terminal and the user allows colour.
void terminal_set_faint(FILE *stream, bool faint);
void terminal_set_bold(FILE *stream, bool bold);
