// Finished exchanges that a later request may name instead of sending them again. They live in memory only,
// and those that were used longest ago make way. Any thread may use an archive.
#pragma once

#include "base/buffer.h"
#include "base/lru.h"

enum {
    ARCHIVE_MAX_ENTRIES = 1024
};

typedef Lru Archive;

// Holds at most `budget` bytes of text. The caller owns the result.
Archive *archive_create(size_t budget, Error *error);

// Takes NULL.
void archive_free(Archive *archive);

// Takes the contents of `text`, and leaves it empty. A text larger than the whole budget is forgotten at
// once.
bool archive_add(Archive *archive, const char *id, Buffer *text, Error *error);

// Appends the entry's text. False if there is none.
bool archive_find(Archive *archive, const char *id, Buffer *text);
