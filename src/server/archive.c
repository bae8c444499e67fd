#include "server/archive.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

typedef struct Entry {
    char *id;
    Buffer text;
} Entry;

struct Archive {
    pthread_mutex_t lock;
    size_t budget;
    size_t size;
    int count;
    Entry entries[ARCHIVE_MAX_ENTRIES]; // the one that was used last comes last
};

Archive *archive_create(size_t budget, Error *error) {
    Archive *archive = memory_allocate(1, sizeof *archive, error);
    if (archive != NULL) {
        pthread_mutex_init(&archive->lock, NULL);
        archive->budget = budget;
    }
    return archive;
}

static Entry take_out(Archive *archive, int index) {
    Entry *place = &archive->entries[index];
    Entry entry = *place;
    archive->count--;
    archive->size -= entry.text.length;
    memmove(place, place + 1, (size_t)(archive->count - index) * sizeof *place);
    return entry;
}

static void put_last(Archive *archive, Entry entry) {
    archive->entries[archive->count++] = entry;
    archive->size += entry.text.length;
}

static void discard(Entry entry) {
    free(entry.id);
    buffer_free(&entry.text);
}

void archive_free(Archive *archive) {
    if (archive == NULL) {
        return;
    }
    for (int i = 0; i < archive->count; i++) {
        discard(archive->entries[i]);
    }
    pthread_mutex_destroy(&archive->lock);
    free(archive);
}

bool archive_add(Archive *archive, const char *id, Buffer *text, Error *error) {
    Entry entry = {.id = strdup(id), .text = *text};
    *text = (Buffer){0};
    bool whole = entry.id != NULL && !entry.text.failed;
    if (!whole || entry.text.length > archive->budget) {
        discard(entry);
        return whole || error_out_of_memory(error);
    }
    pthread_mutex_lock(&archive->lock);
    while (archive->count == ARCHIVE_MAX_ENTRIES || archive->size + entry.text.length > archive->budget) {
        discard(take_out(archive, 0));
    }
    put_last(archive, entry);
    pthread_mutex_unlock(&archive->lock);
    return true;
}

bool archive_find(Archive *archive, const char *id, Buffer *text) {
    pthread_mutex_lock(&archive->lock);
    int index = archive->count - 1;
    while (index >= 0 && strcmp(archive->entries[index].id, id) != 0) {
        index--;
    }
    if (index >= 0) {
        Entry entry = take_out(archive, index);
        buffer_append(text, entry.text.data, entry.text.length);
        put_last(archive, entry);
    }
    pthread_mutex_unlock(&archive->lock);
    return index >= 0;
}
