#include "text/jinja/work.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    BLOCK_SIZE = 64 << 10
};

struct WorkBlock {
    WorkBlock *next;
    size_t used;
    size_t size;
    alignas(max_align_t) char bytes[];
};

void work_fail(Work *work, ErrorKind kind, const char *format, ...) {
    if (work->failed) {
        return;
    }
    char cause[sizeof work->error->message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    error_write(work->error, kind, "line %d: %s", work->line, cause);
    work->failed = true;
}

static WorkBlock *add_block(Work *work, size_t needed) {
    size_t size = needed > BLOCK_SIZE / 4 ? needed : BLOCK_SIZE;
    if (size > JINJA_MAX_MEMORY - work->memory) {
        work_fail(work, ERROR_INVALID, "the template needs more than %d MB", JINJA_MAX_MEMORY >> 20);
        return NULL;
    }
    WorkBlock *block = malloc(sizeof *block + size);
    if (block == NULL) {
        work_fail(work, ERROR_MEMORY, "out of memory");
        return NULL;
    }
    // A block that is full from the start goes second, so that the first is still filled up.
    WorkBlock **place = size == needed && work->blocks != NULL ? &work->blocks->next : &work->blocks;
    *block = (WorkBlock){.next = *place, .size = size};
    *place = block;
    work->memory += size;
    return block;
}

void *work_allocate(Work *work, size_t size) {
    size = (size + alignof(max_align_t) - 1) / alignof(max_align_t) * alignof(max_align_t);
    WorkBlock *block = work->blocks;
    if (block == NULL || size > block->size - block->used) {
        block = add_block(work, size);
    }
    if (block == NULL) {
        return NULL;
    }
    block->used += size;
    return block->bytes + block->used - size;
}

void *work_copy(Work *work, const void *bytes, size_t size) {
    void *copy = work_allocate(work, size);
    return copy == NULL ? NULL : memcpy(copy, bytes, size);
}

bool work_spend(Work *work, size_t steps) {
    work->steps += steps;
    if (work->steps > JINJA_MAX_STEPS) {
        work_fail(work, ERROR_INVALID, "the template takes more than %d steps", JINJA_MAX_STEPS);
    }
    return !work->failed;
}

bool work_spend_bytes(Work *work, size_t count) {
    return work_spend(work, 1 + count / JINJA_BYTES_PER_STEP);
}

bool work_enter(Work *work) {
    if (work->depth == JINJA_MAX_DEPTH) {
        work_fail(work, ERROR_INVALID, "nested more than %d deep", JINJA_MAX_DEPTH);
    }
    if (!work_spend(work, 1)) {
        return false;
    }
    work->depth++;
    return true;
}

void work_leave(Work *work) {
    work->depth--;
}

void work_free(Work *work) {
    while (work->blocks != NULL) {
        WorkBlock *next = work->blocks->next;
        free(work->blocks);
        work->blocks = next;
    }
}
