// Every value's extent is checked once, when it is read. Getters then decode straight from the file.
#include "weights/metadata.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "weights/gguf.h"

enum {
    MAX_KEYS = 1 << 20,
    MAX_KEY_LENGTH = 65535,
};

typedef struct Entry {
    char *key;     // owned
    GgufKind kind; // of the items, for an array
    bool is_array;
    int count;
    Cursor values;
    char *text; // owned; NULL unless the value is one string without a NUL
} Entry;

struct Metadata {
    Entry *entries; // in the order of their keys
    size_t count;
};

size_t gguf_kind_size(GgufKind kind) {
    static const uint8_t SIZES[GGUF_KIND_COUNT] = {
        [GGUF_U8] = 1,  [GGUF_I8] = 1,   [GGUF_U16] = 2, [GGUF_I16] = 2, [GGUF_U32] = 4, [GGUF_I32] = 4,
        [GGUF_F32] = 4, [GGUF_BOOL] = 1, [GGUF_U64] = 8, [GGUF_I64] = 8, [GGUF_F64] = 8,
    };
    return SIZES[kind];
}

static bool holds_nul(MetadataString string) {
    return memchr(string.bytes, 0, string.length) != NULL;
}

static bool copy_string(MetadataString string, char **copy, Error *error) {
    *copy = strndup(string.bytes, string.length);
    return *copy != NULL || error_out_of_memory(error);
}

static bool read_value(Cursor *cursor, Entry *entry, Error *error) {
    uint64_t kind = cursor_unsigned(cursor, 4);
    uint64_t count = 1;
    entry->is_array = kind == GGUF_ARRAY;
    if (entry->is_array) {
        kind = cursor_unsigned(cursor, 4);
        count = cursor_unsigned(cursor, 8);
    }
    if (kind == GGUF_ARRAY) {
        return error_set(error, ERROR_UNSUPPORTED, "arrays of arrays are not supported");
    }
    if (kind >= GGUF_KIND_COUNT) {
        return error_set(error, ERROR_INVALID, "unknown value type %" PRIu64, kind);
    }
    if (count > INT_MAX) {
        return error_set(error, ERROR_INVALID, "an array of %" PRIu64 " items is too long", count);
    }
    entry->kind = (GgufKind)kind;
    entry->count = (int)count;
    entry->values = *cursor;
    MetadataString string = {"", 0};
    if (kind == GGUF_STRING) {
        for (uint64_t item = 0; item < count && !cursor->overrun; item++) {
            string = cursor_string(cursor);
        }
    } else {
        cursor_take(cursor, count, gguf_kind_size(entry->kind));
    }
    if (cursor->overrun) {
        return error_set(error, ERROR_INVALID, "the file is truncated: the value runs past its end");
    }
    bool is_text = kind == GGUF_STRING && !entry->is_array && !holds_nul(string);
    return !is_text || copy_string(string, &entry->text, error);
}

static bool read_entry(Cursor *cursor, Entry *entry, Error *error) {
    MetadataString key = cursor_string(cursor);
    if (cursor->overrun) {
        return error_set(error, ERROR_INVALID, "the file is truncated: a key runs past its end");
    }
    if (key.length == 0 || key.length > MAX_KEY_LENGTH || holds_nul(key)) {
        return error_set(error, ERROR_INVALID, "a key is empty, too long or holds a NUL");
    }
    return copy_string(key, &entry->key, error) &&
           (read_value(cursor, entry, error) || error_prefix(error, "key %s", entry->key));
}

static int compare_keys(const void *first, const void *second) {
    return strcmp(((const Entry *)first)->key, ((const Entry *)second)->key);
}

static bool read_entries(Cursor *cursor, Metadata *metadata, size_t count, Error *error) {
    metadata->entries = memory_allocate(count, sizeof(Entry), error);
    if (metadata->entries == NULL) {
        return false;
    }
    while (metadata->count < count) {
        if (!read_entry(cursor, &metadata->entries[metadata->count++], error)) {
            return false;
        }
    }
    qsort(metadata->entries, count, sizeof(Entry), compare_keys);
    for (size_t index = 1; index < count; index++) {
        if (compare_keys(&metadata->entries[index - 1], &metadata->entries[index]) == 0) {
            return error_set(error, ERROR_INVALID, "key %s appears twice", metadata->entries[index].key);
        }
    }
    return true;
}

Metadata *metadata_read(Cursor *cursor, uint64_t count, Error *error) {
    if (count > MAX_KEYS) {
        error_set(error, ERROR_INVALID, "the header claims %" PRIu64 " keys", count);
        return NULL;
    }
    Metadata *metadata = memory_allocate(1, sizeof *metadata, error);
    if (metadata != NULL && !read_entries(cursor, metadata, count, error)) {
        metadata_free(metadata);
        return NULL;
    }
    return metadata;
}

void metadata_free(Metadata *metadata) {
    if (metadata == NULL) {
        return;
    }
    for (size_t index = 0; index < metadata->count; index++) {
        free(metadata->entries[index].key);
        free(metadata->entries[index].text);
    }
    free(metadata->entries);
    free(metadata);
}

// ---- Getters ----

#define KIND(name) (1U << GGUF_##name)
#define SIGNED_KINDS (KIND(I8) | KIND(I16) | KIND(I32) | KIND(I64))
#define INTEGER_KINDS (SIGNED_KINDS | KIND(U8) | KIND(U16) | KIND(U32) | KIND(U64))

typedef struct Wanted {
    unsigned kinds;
    bool is_array;
    const char *description;
} Wanted;

static const Entry *find(const Metadata *metadata, const char *key) {
    Entry wanted = {.key = (char *)key};
    return bsearch(&wanted, metadata->entries, metadata->count, sizeof wanted, compare_keys);
}

static const Entry *require(const Metadata *metadata, const char *key, Wanted wanted, Error *error) {
    const Entry *entry = find(metadata, key);
    if (entry == NULL) {
        error_set(error, ERROR_NOT_FOUND, "key %s is missing", key);
        return NULL;
    }
    if (entry->is_array != wanted.is_array || (wanted.kinds >> entry->kind & 1) == 0) {
        error_set(error, ERROR_INVALID, "key %s must be %s", key, wanted.description);
        return NULL;
    }
    return entry;
}

static bool take_integer(const Entry *entry, Cursor *values, int64_t *value, Error *error) {
    size_t size = gguf_kind_size(entry->kind);
    uint64_t bits = cursor_unsigned(values, size);
    if (entry->kind == GGUF_U64 && bits > INT64_MAX) {
        return error_set(error, ERROR_INVALID, "key %s is too large", entry->key);
    }
    bool is_signed = (SIGNED_KINDS >> entry->kind & 1) != 0 && size > 0;
    uint64_t sign = is_signed ? UINT64_C(1) << (8 * size - 1) : 0;
    *value = (int64_t)((bits ^ sign) - sign);
    return true;
}

bool metadata_has(const Metadata *metadata, const char *key) {
    return find(metadata, key) != NULL;
}

bool metadata_integer(const Metadata *metadata, const char *key, int64_t *value, Error *error) {
    const Entry *entry = require(metadata, key, (Wanted){INTEGER_KINDS, false, "an integer"}, error);
    if (entry == NULL) {
        return false;
    }
    Cursor values = entry->values;
    return take_integer(entry, &values, value, error);
}

bool metadata_number(const Metadata *metadata, const char *key, double *value, Error *error) {
    Wanted wanted = {INTEGER_KINDS | KIND(F32) | KIND(F64), false, "a number"};
    const Entry *entry = require(metadata, key, wanted, error);
    if (entry == NULL) {
        return false;
    }
    Cursor values = entry->values;
    if (entry->kind == GGUF_F32) {
        *value = float_from_bits((uint32_t)cursor_unsigned(&values, 4));
    } else if (entry->kind == GGUF_F64) {
        uint64_t bits = cursor_unsigned(&values, 8);
        memcpy(value, &bits, sizeof bits);
    } else {
        int64_t integer = 0;
        if (!take_integer(entry, &values, &integer, error)) {
            return false;
        }
        *value = (double)integer;
    }
    return true;
}

bool metadata_flag(const Metadata *metadata, const char *key, bool *value, Error *error) {
    const Entry *entry = require(metadata, key, (Wanted){KIND(BOOL), false, "true or false"}, error);
    if (entry == NULL) {
        return false;
    }
    *value = entry->values.at[0] != 0;
    return true;
}

const char *metadata_text(const Metadata *metadata, const char *key, Error *error) {
    const Entry *entry = require(metadata, key, (Wanted){KIND(STRING), false, "a string"}, error);
    if (entry == NULL) {
        return NULL;
    }
    if (entry->text == NULL) {
        error_set(error, ERROR_INVALID, "key %s holds a NUL", key);
    }
    return entry->text;
}

MetadataString *metadata_strings(const Metadata *metadata, const char *key, int *count, Error *error) {
    const Entry *entry = require(metadata, key, (Wanted){KIND(STRING), true, "an array of strings"}, error);
    MetadataString *strings =
        entry != NULL ? memory_allocate((size_t)entry->count, sizeof *strings, error) : NULL;
    if (strings == NULL) {
        return NULL;
    }
    Cursor values = entry->values;
    for (int item = 0; item < entry->count; item++) {
        strings[item] = cursor_string(&values);
    }
    *count = entry->count;
    return strings;
}

int64_t *metadata_integers(const Metadata *metadata, const char *key, int *count, Error *error) {
    Wanted wanted = {INTEGER_KINDS | KIND(BOOL), true, "an array of integers"};
    const Entry *entry = require(metadata, key, wanted, error);
    int64_t *integers = entry != NULL ? memory_allocate((size_t)entry->count, sizeof *integers, error) : NULL;
    if (integers == NULL) {
        return NULL;
    }
    Cursor values = entry->values;
    for (int item = 0; item < entry->count; item++) {
        if (!take_integer(entry, &values, &integers[item], error)) {
            free(integers);
            return NULL;
        }
    }
    *count = entry->count;
    return integers;
}

float *metadata_floats(const Metadata *metadata, const char *key, int *count, Error *error) {
    const Entry *entry = require(metadata, key, (Wanted){KIND(F32), true, "an array of floats"}, error);
    float *floats = entry != NULL ? memory_allocate((size_t)entry->count, sizeof *floats, error) : NULL;
    if (floats != NULL) {
        memcpy(floats, entry->values.at, (size_t)entry->count * sizeof *floats);
        *count = entry->count;
    }
    return floats;
}
