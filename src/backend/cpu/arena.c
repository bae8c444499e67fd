#include "backend/cpu/arena.h"

#include <stdint.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/numbers.h"

enum {
    CACHE_LINE = 64,
    HUGE_PAGE = 2 << 20,
    REGION_SIZE = 256 << 20,
};

struct Region {
    Region *older;
    uint8_t *bytes;
    size_t size;
    size_t used;
};

static bool add_region(Arena *arena, size_t needed, Error *error) {
    Region *region = memory_allocate(1, sizeof *region, error);
    if (region == NULL) {
        return false;
    }
    region->size = round_up_size(needed > REGION_SIZE ? needed : REGION_SIZE, HUGE_PAGE) + HUGE_PAGE;
    region->bytes = memory_map(region->size, error);
    if (region->bytes == NULL) {
        free(region);
        return false;
    }
    region->used = -(uintptr_t)region->bytes % HUGE_PAGE;
    region->older = arena->newest;
    arena->newest = region;
    return true;
}

void *arena_take(Arena *arena, size_t size, Error *error) {
    if (size > SIZE_MAX / 2) {
        (void)error_out_of_memory(error);
        return NULL;
    }
    size = round_up_size(size, CACHE_LINE);
    bool fits = arena->newest != NULL && size <= arena->newest->size - arena->newest->used;
    if (!fits && !add_region(arena, size, error)) {
        return NULL;
    }
    void *piece = arena->newest->bytes + arena->newest->used;
    arena->newest->used += size;
    arena->taken += size;
    return piece;
}

void arena_free(Arena *arena) {
    while (arena->newest != NULL) {
        Region *region = arena->newest;
        arena->newest = region->older;
        memory_unmap(region->bytes, region->size);
        free(region);
    }
    arena->taken = 0;
}
