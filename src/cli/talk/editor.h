// Messages typed at the terminal, with line editing and history.
#pragma once

#include "base/buffer.h"

typedef struct Editor Editor;

typedef enum Input {
    INPUT_LINE,
    INPUT_BLOCK,   // several lines, which were typed between two lines of """
    INPUT_DROPPED, // by Ctrl-C
    INPUT_END,
} Input;

// The caller owns the result. While it is open, Ctrl-C does not end the process.
Editor *editor_open(Error *error);
void editor_close(Editor *editor);

// Fills the empty `text` with what the user types next, without its last newline.
Input editor_read(Editor *editor, Buffer *text);
