// The thread that does the cache's slow work on disk: it hashes the model's files, then writes what it is
// given.
//
// If the disk fails it says so once and drops all later work. One other thread may call these functions.
#pragma once

#include "engine/cache/shelf.h"
#include "engine/runtime.h"

typedef struct Writer Writer;

// Called on the writer's thread whenever an answer below may have changed.
typedef struct Waker {
    void (*wake)(void *context);
    void *context;
} Waker;

// `label` is copied. The caller owns the result.
Writer *writer_open(const Checkpoint *checkpoint, const EngineOptions *options, const char *label,
                    Waker waker, Error *error);

// Finishes the work that it was given, but gives up hashing. Takes NULL.
void writer_close(Writer *writer);

// For reading.
const Shelf *writer_shelf(const Writer *writer);

typedef struct WriterStatus {
    bool identified; // `weights_hash` is known
    uint64_t weights_hash;
    bool failed;
    bool borrowing; // it has yet to finish with the bytes of writer_lend
    size_t backlog; // bytes that it owns and has yet to write
} WriterStatus;

WriterStatus writer_status(Writer *writer);

// Damage seldom comes alone: from now on an entry that is given is written even if its file is there.
void writer_distrust(Writer *writer);

// Returns when there is nothing left to hash or to write.
void writer_drain(Writer *writer);

typedef struct Restamp {
    EntryName name;
    int64_t stamp;
} Restamp;

// Work is done in order. Each of these drops it if memory runs out. A payload that is given came from malloc.
// It becomes the writer's, as does `restamps`, a buffer of Restamp.
void writer_give(Writer *writer, const Entry *entry, uint8_t *payload, int64_t stamp);
void writer_lend(Writer *writer, const Entry *entry, const uint8_t *payload, int64_t stamp);
void writer_restamp(Writer *writer, Buffer restamps);
