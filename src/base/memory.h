// Fallible allocation.
#pragma once

#include <stddef.h>

#include "base/error.h"

// `count` zeroed items that the caller frees, or NULL. A count of 0 succeeds.
void *memory_allocate(size_t count, size_t item_size, Error *error);

// Zeroed pages that cost nothing until touched, and are huge where the system allows. For weights and caches.
void *memory_map(size_t size, Error *error);
void memory_unmap(void *pages, size_t size);
