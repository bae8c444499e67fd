#include "server/archive.h"

#include <string.h>

static void clear_text(void *text) {
    buffer_free(text);
}

Archive *archive_create(size_t budget, Error *error) {
    return lru_create((LruRules){budget, ARCHIVE_MAX_ENTRIES, sizeof(Buffer), clear_text}, error);
}

void archive_free(Archive *archive) {
    lru_free(archive);
}

bool archive_add(Archive *archive, const char *id, Buffer *text, Error *error) {
    if (!buffer_check(text, error)) {
        buffer_free(text);
        return false;
    }
    return lru_put(archive, id, strlen(id), text, text->length, error);
}

bool archive_find(Archive *archive, const char *id, Buffer *text) {
    const Buffer *kept = lru_borrow(archive, id, strlen(id));
    if (kept == NULL) {
        return false;
    }
    buffer_append(text, kept->data, kept->length);
    lru_give_back(archive);
    return true;
}
