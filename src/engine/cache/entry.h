// One file of the cache on disk. Its name follows from what it holds, so there is no index to load, to damage
// or to share: SPACE-KEY.page, SPACE-KEY.state, SPACE-KEY.row or SPACE-KEY.weights.
//
// A file is a header and a payload, in the machine's byte order. The header repeats the entry in full, tokens
// included, and a checksum covers everything. Nothing is synced: a torn file fails its checksum.
#pragma once

#include <stddef.h>

#include "backend/step.h"
#include "base/pool.h"
#include "engine/cache/key.h"

enum {
    ENTRY_NAME_SIZE = 64,
    ENTRY_LABEL_SIZE = 64,
};

typedef enum EntryKind {
    ENTRY_PAGE,
    ENTRY_STATE,   // a snapshot's bytes
    ENTRY_WEIGHTS, // the hash of some model files, remembered under their identity
    ENTRY_ROW,     // see last_rows.h
    ENTRY_KIND_COUNT,
} EntryKind;

// Stored as it is, so it has no padding, and unused tokens are 0.
typedef struct Entry {
    uint64_t space; // the hash of the weights and of all else that decides the payload's bytes
    PrefixKey parent;
    int32_t tokens[PAGE_TOKENS];
    int32_t token_count;
    int32_t kind;
    uint64_t size; // of the payload
} Entry;

typedef struct EntryName {
    char text[ENTRY_NAME_SIZE];
} EntryName;

Entry entry_make(EntryKind kind, uint64_t space, PrefixKey parent, const int32_t *tokens, int token_count,
                 size_t size);
EntryName entry_name(const Entry *entry);

// False if this is not the name of an entry.
bool entry_parse_name(const char *name, uint64_t *space, EntryKind *kind);

size_t entry_file_size(const Entry *entry);

// `label` names the model, for people. On failure errno says why.
bool entry_write(int descriptor, const Entry *entry, const char *label, const uint8_t *payload);

// False unless the file is exactly this entry, and whole. `pool` shares the work, and may be NULL.
bool entry_read(int descriptor, const Entry *entry, uint8_t *payload, Pool *pool);

bool entry_read_label(int descriptor, char label[ENTRY_LABEL_SIZE]);
