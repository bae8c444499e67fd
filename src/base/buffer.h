// A growing run of bytes. A zeroed Buffer is empty and ready.
//
// Appending cannot fail in the caller's face: when memory runs out the buffer remembers it and ignores what
// follows, so a long series of appends needs one buffer_check at its end.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

typedef struct Buffer {
    char *data; // owned; NULL until the first append, and from then on followed by a NUL
    size_t length;
    size_t capacity;
    bool failed;
} Buffer;

void buffer_append(Buffer *buffer, const void *bytes, size_t count);
void buffer_append_text(Buffer *buffer, const char *text);
void buffer_append_byte(Buffer *buffer, char byte);
void buffer_printf(Buffer *buffer, const char *format, ...) PRINTF_LIKE(2);

// Grows by `count` uninitialised bytes and returns them (borrowed until the next append), or NULL.
void *buffer_extend(Buffer *buffer, size_t count);

void buffer_truncate(Buffer *buffer, size_t length);
void buffer_drop_front(Buffer *buffer, size_t count);

// The contents as a C string, never NULL. Borrowed until the next change.
const char *buffer_text(const Buffer *buffer);

// False if any append ran out of memory.
bool buffer_check(const Buffer *buffer, Error *error);

// Hands the contents to the caller, who frees them, and leaves the buffer empty. NULL if memory ran out.
char *buffer_release(Buffer *buffer, Error *error);

void buffer_free(Buffer *buffer);

// A new formatted string that the caller frees, or NULL if memory ran out.
char *text_format(Error *error, const char *format, ...) PRINTF_LIKE(2);

bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);

// What follows the prefix, or all of the text if it has none. Borrowed.
const char *text_after(const char *text, const char *prefix);
