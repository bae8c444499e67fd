// Memory that is handed out in pieces and freed all at once. Small matrices share huge pages this way.
#pragma once

#include <stddef.h>

#include "base/error.h"

typedef struct Region Region;

// All zero is an empty arena.
typedef struct Arena {
    Region *newest;
    size_t taken; // bytes handed out
} Arena;

// Zeroed bytes that start on a cache line, and cost nothing until they are touched.
void *arena_take(Arena *arena, size_t size, Error *error);
void arena_free(Arena *arena);
