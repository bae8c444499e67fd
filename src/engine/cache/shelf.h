// The folder of entries, which any number of processes may share.
//
// Readers take no lock: an entry appears by a rename, and never changes. Writers take turns through a lock on
// the file `usage`, which holds the folder's size. That figure may be too high after a crash, and is counted
// afresh whenever it reaches the cap. An entry's time of modification is its stamp: the oldest goes first.
#pragma once

#include "base/buffer.h"
#include "engine/cache/entry.h"

// One thread at a time may write. The functions that take a const shelf are for any thread.
typedef struct Shelf {
    char *path;            // owned
    size_t cap;            // bytes; 0 until the first write picks the default
    int64_t refused_stamp; // nothing this old can make room for itself
} Shelf;

// Touches no file. `cache_folder` is EngineOptions' own.
bool shelf_init(Shelf *shelf, const char *cache_folder, size_t cap, Error *error);
void shelf_free(Shelf *shelf);

bool shelf_has(const Shelf *shelf, const Entry *entry);

// False if the entry is missing or damaged. A damaged one is removed.
bool shelf_read(const Shelf *shelf, const Entry *entry, uint8_t *payload, Pool *pool);

void shelf_remove(const Shelf *shelf, const Entry *entry);

// Stamps are nanoseconds on the wall clock. False if the entry is missing.
bool shelf_stamp(const Shelf *shelf, const EntryName *name, int64_t stamp);

// An entry that is there already is only stamped.
// Makes room by removing older entries. If they are not enough, succeeds without writing.
bool shelf_write(Shelf *shelf, const Entry *entry, const char *label, const uint8_t *payload, int64_t stamp,
                 Error *error);

// Brings the folder under the cap, which may be lower than the last run's.
bool shelf_trim(Shelf *shelf, Error *error);

bool shelf_clear(const Shelf *shelf, Error *error);

typedef struct ShelfItem {
    EntryName name;
    uint64_t space;
    EntryKind kind;
    size_t size; // on the disk
    int64_t stamp;
} ShelfItem;

// Appends a ShelfItem for each entry, in no order. A missing folder is empty.
bool shelf_list(const Shelf *shelf, Buffer *items, Error *error);

bool shelf_read_label(const Shelf *shelf, const EntryName *name, char label[ENTRY_LABEL_SIZE]);
