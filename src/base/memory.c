#include "base/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

void *memory_allocate(size_t count, size_t item_size, Error *error) {
    void *items = calloc(count > 0 ? count : 1, item_size);
    if (items == NULL) {
        error_out_of_memory(error);
    }
    return items;
}

void *memory_map(size_t size, Error *error) {
    void *pages =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) {
        error_from_errno(error, "cannot reserve %zu bytes", size);
        return NULL;
    }
#ifdef MADV_HUGEPAGE
    madvise(pages, size, MADV_HUGEPAGE);
#endif
    return pages;
}

void memory_unmap(void *pages, size_t size) {
    if (pages != NULL) {
        munmap(pages, size);
    }
}
