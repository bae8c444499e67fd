// Reads little-endian fields from bytes that may end too early. Past the end every read gives zero and sets
// `overrun`, so that a run of reads needs one check.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "weights/metadata.h"

typedef struct Cursor {
    const uint8_t *at; // borrowed
    size_t left;
    bool overrun;
} Cursor;

// Skips `count` items and returns the first, or NULL.
static inline const uint8_t *cursor_take(Cursor *cursor, uint64_t count, size_t item_size) {
    if (cursor->overrun || count > cursor->left / item_size) {
        cursor->overrun = true;
        return NULL;
    }
    const uint8_t *first = cursor->at;
    cursor->at += count * item_size;
    cursor->left -= count * item_size;
    return first;
}

static inline uint64_t cursor_unsigned(Cursor *cursor, size_t size) {
    const uint8_t *bytes = cursor_take(cursor, size, 1);
    uint64_t value = 0;
    for (size_t at = 0; bytes != NULL && at < size; at++) {
        value |= (uint64_t)bytes[at] << (8 * at);
    }
    return value;
}

// A 64-bit length, then that many bytes.
static inline MetadataString cursor_string(Cursor *cursor) {
    uint64_t length = cursor_unsigned(cursor, 8);
    const uint8_t *bytes = cursor_take(cursor, length, 1);
    return bytes != NULL ? (MetadataString){(const char *)bytes, length} : (MetadataString){"", 0};
}
