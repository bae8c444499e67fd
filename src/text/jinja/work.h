// One parse or one rendering: its memory, its limits and its first failure.
//
// Failure is sticky. Once `failed` is set, every function in this folder still returns a harmless value and
// every loop ends soon, so callers check only where they would otherwise go on working.
#pragma once

#include <stddef.h>
#include <time.h>

#include "base/error.h"

enum {
    JINJA_MAX_DEPTH = 400,        // of blocks, expressions, macro calls and values together
    JINJA_MAX_STEPS = 50000000,   // about a second; counted, so that the outcome never depends on the machine
    JINJA_BYTES_PER_STEP = 16,    // for copying, comparing and searching
    JINJA_MAX_STRING = 32 << 20,  // the output is a string too
    JINJA_MAX_MEMORY = 512 << 20, // nothing is freed before the end
};

typedef struct WorkBlock WorkBlock;

typedef struct Work {
    Error *error; // borrowed
    bool failed;
    int line; // where a failure would be reported
    int depth;
    size_t steps;
    size_t memory;
    WorkBlock *blocks; // owned
    time_t now;
} Work;

void work_fail(Work *work, ErrorKind kind, const char *format, ...) PRINTF_LIKE(3);

// Uninitialised memory that lasts until work_free, or NULL.
void *work_allocate(Work *work, size_t size);

// The same, holding a copy of `size` bytes.
void *work_copy(Work *work, const void *bytes, size_t size);

// Each returns false once the work has failed, for whatever reason.
bool work_spend(Work *work, size_t steps);
bool work_spend_bytes(Work *work, size_t count);

// Goes one level down. If it returns true, work_leave must follow.
bool work_enter(Work *work);
void work_leave(Work *work);

void work_free(Work *work);
