#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/utf8.h"

// Messages quote names from files and requests, and end up in terminals, logs and JSON.
static void keep_printable(char *message) {
    size_t length = strlen(message);
    size_t at = 0;
    while (at < length) {
        int32_t code_point = 0;
        size_t size = utf8_decode(message + at, length - at, &code_point);
        bool is_control = code_point < 0x20 || (code_point >= 0x7f && code_point < 0xa0);
        if (size == 0 || is_control) {
            message[at] = size == 0 ? '?' : ' ';
            size = 1;
        }
        at += size;
    }
}

__attribute__((format(printf, 3, 0))) static void compose(Error *error, const char *cause, const char *format,
                                                          va_list arguments) {
    char text[sizeof error->message];
    // A long context must leave room for its cause.
    size_t room = cause[0] != '\0' ? sizeof text / 2 : sizeof text;
    (void)vsnprintf(text, room, format, arguments);
    if (cause[0] != '\0') {
        size_t used = strlen(text);
        (void)snprintf(text + used, sizeof text - used, ": %.*s", (int)(sizeof text - used - 3), cause);
    }
    keep_printable(text);
    memcpy(error->message, text, strlen(text) + 1);
}

void error_write(Error *error, ErrorKind kind, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    compose(error, "", format, arguments);
    va_end(arguments);
    error->kind = kind;
}

static ErrorKind kind_of_errno(int code) {
    if (code == ENOENT) {
        return ERROR_NOT_FOUND;
    }
    return code == ENOMEM ? ERROR_MEMORY : ERROR_SYSTEM;
}

void error_write_errno(Error *error, const char *format, ...) {
    int code = errno;
    va_list arguments;
    va_start(arguments, format);
    compose(error, strerror(code), format, arguments);
    va_end(arguments);
    error->kind = kind_of_errno(code);
}

void error_write_prefix(Error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    compose(error, error->message, format, arguments);
    va_end(arguments);
}
