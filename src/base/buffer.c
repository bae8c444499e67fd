#include "base/buffer.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool make_room(Buffer *buffer, size_t count) {
    if (count > SIZE_MAX / 4 - buffer->length) {
        return false;
    }
    size_t needed = buffer->length + count + 1;
    if (buffer->data != NULL && needed <= buffer->capacity) {
        return true;
    }
    size_t capacity = buffer->capacity * 2 > needed ? buffer->capacity * 2 : needed + 32;
    char *data = realloc(buffer->data, capacity);
    if (data == NULL) {
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void *buffer_extend(Buffer *buffer, size_t count) {
    if (buffer->failed || !make_room(buffer, count)) {
        buffer->failed = true;
        return NULL;
    }
    char *added = buffer->data + buffer->length;
    buffer->length += count;
    buffer->data[buffer->length] = '\0';
    return added;
}

void buffer_append(Buffer *buffer, const void *bytes, size_t count) {
    void *added = buffer_extend(buffer, count);
    if (added != NULL && count > 0) {
        memcpy(added, bytes, count);
    }
}

void buffer_append_text(Buffer *buffer, const char *text) {
    buffer_append(buffer, text, strlen(text));
}

void buffer_append_byte(Buffer *buffer, char byte) {
    buffer_append(buffer, &byte, 1);
}

__attribute__((format(printf, 2, 0))) static void append_formatted(Buffer *buffer, const char *format,
                                                                   va_list arguments) {
    va_list measuring;
    va_copy(measuring, arguments);
    int length = vsnprintf(NULL, 0, format, measuring);
    va_end(measuring);
    if (length < 0) {
        buffer->failed = true;
        return;
    }
    char *added = buffer_extend(buffer, (size_t)length);
    if (added != NULL) {
        (void)vsnprintf(added, (size_t)length + 1, format, arguments);
    }
}

void buffer_printf(Buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append_formatted(buffer, format, arguments);
    va_end(arguments);
}

void buffer_truncate(Buffer *buffer, size_t length) {
    if (length < buffer->length) {
        buffer->length = length;
        buffer->data[length] = '\0';
    }
}

void buffer_drop_front(Buffer *buffer, size_t count) {
    size_t kept = count < buffer->length ? buffer->length - count : 0;
    if (kept > 0) {
        memmove(buffer->data, buffer->data + count, kept);
    }
    buffer_truncate(buffer, kept);
}

const char *buffer_text(const Buffer *buffer) {
    return buffer->data != NULL ? buffer->data : "";
}

bool buffer_check(const Buffer *buffer, Error *error) {
    return !buffer->failed || error_out_of_memory(error);
}

char *buffer_release(Buffer *buffer, Error *error) {
    buffer_extend(buffer, 0);
    if (!buffer_check(buffer, error)) {
        buffer_free(buffer);
        return NULL;
    }
    char *data = buffer->data;
    *buffer = (Buffer){0};
    return data;
}

void buffer_free(Buffer *buffer) {
    free(buffer->data);
    *buffer = (Buffer){0};
}

char *text_format(Error *error, const char *format, ...) {
    Buffer buffer = {0};
    va_list arguments;
    va_start(arguments, format);
    append_formatted(&buffer, format, arguments);
    va_end(arguments);
    return buffer_release(&buffer, error);
}

bool text_starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_ends_with(const char *text, const char *suffix) {
    size_t text_length = strlen(text);
    size_t suffix_length = strlen(suffix);
    return text_length >= suffix_length && strcmp(text + text_length - suffix_length, suffix) == 0;
}

const char *text_after(const char *text, const char *prefix) {
    return text_starts_with(text, prefix) ? text + strlen(prefix) : text;
}
