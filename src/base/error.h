// How library code fails: it fills the caller's Error and returns false or NULL. It never prints or exits.
#pragma once

#include <stdbool.h>

// What the caller can do about it. The server maps these to HTTP statuses.
typedef enum ErrorKind {
    ERROR_NONE,
    ERROR_INVALID,     // the input is malformed
    ERROR_UNSUPPORTED, // the input is well formed, but Dunlin cannot run it
    ERROR_NOT_FOUND,
    ERROR_TOO_LONG, // a prompt does not fit the context
    ERROR_BUSY,     // too much is waiting already; try again later
    ERROR_MEMORY,
    ERROR_SYSTEM, // the disk, the network or the device failed
} ErrorKind;

typedef struct Error {
    ErrorKind kind;
    char message[512]; // one line that names the cause; control characters are replaced
} Error;

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

void error_write(Error *error, ErrorKind kind, const char *format, ...) PRINTF_LIKE(3);
void error_write_errno(Error *error, const char *format, ...) PRINTF_LIKE(2);
void error_write_prefix(Error *error, const char *format, ...) PRINTF_LIKE(2);

static inline bool error_failed(void) {
    return false;
}

// Each of these is an expression whose value is false, so that a failing function ends in
// `return error_set(...)`. They are macros so that compilers and analysers can see that value.
#define error_set(...) (error_write(__VA_ARGS__), error_failed())

// Appends ": " and the text of errno, and picks the kind from it.
#define error_from_errno(...) (error_write_errno(__VA_ARGS__), error_failed())

// Puts the given context and ": " in front of the message already there.
#define error_prefix(...) (error_write_prefix(__VA_ARGS__), error_failed())

#define error_out_of_memory(error) error_set(error, ERROR_MEMORY, "out of memory")
