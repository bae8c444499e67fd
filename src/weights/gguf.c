#include "weights/gguf.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/numbers.h"

typedef struct ForeignType {
    int id;
    const char *name;
    int block_size;
    int block_bytes;
} ForeignType;

// A file that holds these still opens, so that it can be inspected.
static const ForeignType FOREIGN_TYPES[] = {
    {9, "Q8_1", 32, 36},    {15, "Q8_K", 256, 292}, {24, "I8", 1, 1},      {25, "I16", 1, 2},
    {26, "I32", 1, 4},      {27, "I64", 1, 8},      {28, "F64", 1, 8},     {34, "TQ1_0", 256, 54},
    {35, "TQ2_0", 256, 66}, {40, "NVFP4", 64, 36},  {41, "Q1_0", 128, 18},
};

static void set_type(TensorEntry *entry, WeightType type) {
    entry->type = type;
    entry->block_size = weight_format(type)->block_size;
    entry->block_bytes = weight_format(type)->block_bytes;
}

static bool take_type(int64_t id, TensorEntry *entry, Error *error) {
    for (WeightType type = 0; type < WEIGHT_TYPE_COUNT; type++) {
        if (weight_format(type)->gguf_id == id) {
            set_type(entry, type);
            return true;
        }
    }
    for (size_t index = 0; index < COUNT_OF(FOREIGN_TYPES); index++) {
        const ForeignType *foreign = &FOREIGN_TYPES[index];
        if (foreign->id == id) {
            entry->foreign_type = foreign->name;
            entry->block_size = foreign->block_size;
            entry->block_bytes = foreign->block_bytes;
            return true;
        }
    }
    return error_set(error, ERROR_UNSUPPORTED, "unknown type %" PRId64, id);
}

static bool read_layout(Cursor *cursor, uint64_t alignment, TensorEntry *entry, Error *error) {
    uint64_t rank = cursor_unsigned(cursor, 4);
    if (rank > TENSOR_MAX_RANK) {
        return error_set(error, ERROR_INVALID, "it has %" PRIu64 " dimensions", rank);
    }
    entry->rank = (int)rank;
    for (int axis = entry->rank - 1; axis >= 0; axis--) {
        entry->shape[axis] = cursor_unsigned(cursor, 8);
    }
    int64_t type_id = (int64_t)cursor_unsigned(cursor, 4);
    entry->offset = cursor_unsigned(cursor, 8);
    if (entry->offset % alignment != 0) {
        return error_set(error, ERROR_INVALID, "its offset is not a multiple of %" PRIu64, alignment);
    }
    return take_type(type_id, entry, error);
}

static bool read_entry(Cursor *cursor, uint64_t alignment, TensorEntry *entry, Error *error) {
    *entry = (TensorEntry){.name = cursor_string(cursor)};
    if (!read_layout(cursor, alignment, entry, error)) {
        int shown = entry->name.length < 200 ? (int)entry->name.length : 200;
        return error_prefix(error, "tensor %.*s", shown, entry->name.bytes);
    }
    return !cursor->overrun ||
           error_set(error, ERROR_INVALID, "the file is truncated: the list of tensors runs past its end");
}

// Leaves `value` as it is if the key is absent.
static bool optional_integer(const Metadata *metadata, const char *key, int64_t *value, Error *error) {
    return !metadata_has(metadata, key) || metadata_integer(metadata, key, value, error);
}

// Prism's older files hold PQ2_0 under Q2_0's id. Only the room that such a tensor has, up to `end`, tells.
static bool has_long_blocks(const TensorEntry *entry, uint64_t end, uint64_t alignment) {
    uint64_t count = 1;
    for (int axis = 0; axis < entry->rank; axis++) {
        count *= entry->shape[axis];
    }
    uint64_t room = end - entry->offset;
    return entry->type == WEIGHT_Q2_0 && room < weight_bytes(WEIGHT_Q2_0, count) &&
           room - weight_bytes(WEIGHT_PQ2_0, count) < alignment;
}

static bool read_tensors(MappedFile file, Cursor cursor, uint64_t count, const Metadata *metadata,
                         TensorSet *set, Error *error) {
    int64_t alignment = GGUF_ALIGNMENT;
    if (!optional_integer(metadata, "general.alignment", &alignment, error)) {
        return false;
    }
    if (alignment <= 0 || (alignment & (alignment - 1)) != 0) {
        return error_set(error, ERROR_INVALID, "key general.alignment must be a power of two");
    }
    // The data begins where the list ends, so the list is walked twice.
    Cursor end = cursor;
    TensorEntry entry = {0};
    bool is_older = false;
    for (uint64_t index = 0; index < count; index++) {
        TensorEntry before = entry;
        if (!read_entry(&end, (uint64_t)alignment, &entry, error)) {
            return false;
        }
        is_older = is_older || has_long_blocks(&before, entry.offset, (uint64_t)alignment);
    }
    size_t start = round_up_size(file.size - end.left, (size_t)alignment);
    start = start < file.size ? start : file.size;
    is_older = is_older || has_long_blocks(&entry, file.size - start, (uint64_t)alignment);
    for (uint64_t index = 0; index < count; index++) {
        if (!read_entry(&cursor, (uint64_t)alignment, &entry, error)) {
            return false;
        }
        if (is_older && entry.type == WEIGHT_Q2_0) {
            set_type(&entry, WEIGHT_PQ2_0);
        }
        size_t size = 0;
        if (!tensor_set_add(set, &entry, file.bytes + start, file.size - start, &size, error)) {
            return false;
        }
    }
    return true;
}

static bool read_version(MappedFile file, Cursor *cursor, Error *error) {
    const uint8_t *magic = cursor_take(cursor, 4, 1);
    if (magic == NULL || memcmp(magic, GGUF_MAGIC, 4) != 0) {
        const char *stand_in = describe_stand_in(file);
        return stand_in != NULL ? error_set(error, ERROR_INVALID, "this is %s", stand_in)
                                : error_set(error, ERROR_INVALID, "not a GGUF file");
    }
    uint32_t version = (uint32_t)cursor_unsigned(cursor, 4);
    if (cursor->overrun || version == 2 || version == GGUF_VERSION) {
        return true;
    }
    if (__builtin_bswap32(version) == GGUF_VERSION) {
        return error_set(error, ERROR_UNSUPPORTED, "big-endian GGUF files are not supported");
    }
    return error_set(error, ERROR_UNSUPPORTED, "GGUF version %" PRIu32 " is not supported", version);
}

Metadata *gguf_parse(MappedFile file, TensorSet *set, Error *error) {
    Cursor cursor = {.at = file.bytes, .left = file.size};
    if (!read_version(file, &cursor, error)) {
        return NULL;
    }
    uint64_t tensor_count = cursor_unsigned(&cursor, 8);
    uint64_t key_count = cursor_unsigned(&cursor, 8);
    if (cursor.overrun) {
        error_set(error, ERROR_INVALID, "the file is truncated: the header runs past its end");
        return NULL;
    }
    Metadata *metadata = metadata_read(&cursor, key_count, error);
    if (metadata != NULL && !read_tensors(file, cursor, tensor_count, metadata, set, error)) {
        metadata_free(metadata);
        return NULL;
    }
    return metadata;
}

bool gguf_skip_header(Cursor *cursor) {
    Error ignored;
    if (!read_version((MappedFile){cursor->at, cursor->left}, cursor, &ignored)) {
        return false;
    }
    uint64_t tensor_count = cursor_unsigned(cursor, 8);
    Metadata *metadata = metadata_read(cursor, cursor_unsigned(cursor, 8), &ignored);
    bool has_keys = metadata != NULL;
    metadata_free(metadata);
    for (; has_keys && tensor_count > 0 && !cursor->overrun; tensor_count--) {
        cursor_string(cursor);
        cursor_take(cursor, cursor_unsigned(cursor, 4), 8); // its shape
        cursor_take(cursor, 1, 4 + 8);                      // its type and offset
    }
    return has_keys && !cursor->overrun;
}

// ---- Split files: NAME-00001-of-00003.gguf and so on. The first part holds the metadata. ----

#define PART_FORMAT "-%05d-of-%05d.gguf"

enum {
    MAX_PARTS = 99999
};

typedef struct Part {
    Metadata *metadata; // owned
    int64_t index;
    int64_t count;
} Part;

static bool read_part_numbers(Part *part, Error *error) {
    if (!optional_integer(part->metadata, "split.no", &part->index, error) ||
        !optional_integer(part->metadata, "split.count", &part->count, error)) {
        return false;
    }
    // Merging parts leaves a count of 0.
    part->count = part->count == 0 ? 1 : part->count;
    return (part->index >= 0 && part->index < part->count && part->count <= MAX_PARTS) ||
           error_set(error, ERROR_INVALID, "keys split.no and split.count are out of range");
}

// The caller frees the part's metadata, even on failure.
static bool read_part(const char *path, TensorSet *set, Part *part, Error *error) {
    MappedFile file;
    if (!tensor_set_map(set, path, &file, error)) {
        return false;
    }
    part->metadata = gguf_parse(file, set, error);
    return (part->metadata != NULL && read_part_numbers(part, error)) || error_prefix(error, "%s", path);
}

// The path without its part numbers, which the caller frees.
static char *find_stem(const char *path, const Part *part, Error *error) {
    char *ending = text_format(error, PART_FORMAT, (int)part->index + 1, (int)part->count);
    char *stem = NULL;
    if (ending != NULL && text_ends_with(path, ending)) {
        stem = text_format(error, "%.*s", (int)(strlen(path) - strlen(ending)), path);
    } else if (ending != NULL) {
        error_set(error, ERROR_INVALID, "%s: this is one part of a split file, so its name must end in %s",
                  path, ending);
    }
    free(ending);
    return stem;
}

// If the sibling is the first part, `given` takes its metadata.
static bool read_sibling(const char *stem, int index, Part *given, TensorSet *set, Error *error) {
    char *path = text_format(error, "%s" PART_FORMAT, stem, index + 1, (int)given->count);
    Part sibling = {0};
    bool read = path != NULL && read_part(path, set, &sibling, error);
    if (read && (sibling.index != index || sibling.count != given->count)) {
        read = error_set(error, ERROR_INVALID, "%s: it holds part %d of %d", path, (int)sibling.index + 1,
                         (int)sibling.count);
    }
    if (read && index == 0) {
        metadata_free(given->metadata);
        given->metadata = sibling.metadata;
    } else {
        metadata_free(sibling.metadata);
    }
    free(path);
    return read;
}

static bool read_siblings(const char *path, Part *given, TensorSet *set, Error *error) {
    char *stem = find_stem(path, given, error);
    bool read = stem != NULL;
    for (int index = 0; read && index < given->count; index++) {
        read = index == given->index || read_sibling(stem, index, given, set, error);
    }
    free(stem);
    if (!read) {
        return false;
    }
    int64_t expected = tensor_set_count(set);
    if (!optional_integer(given->metadata, "split.tensors.count", &expected, error)) {
        return error_prefix(error, "%s", path);
    }
    return expected == tensor_set_count(set) ||
           error_set(error, ERROR_INVALID, "%s: the parts hold %d tensors instead of %" PRId64, path,
                     tensor_set_count(set), expected);
}

Metadata *gguf_read(const char *path, TensorSet *set, Error *error) {
    Part part = {0};
    if (read_part(path, set, &part, error) && (part.count == 1 || read_siblings(path, &part, set, error)) &&
        (tensor_set_finish(set, error) || error_prefix(error, "%s", path))) {
        return part.metadata;
    }
    metadata_free(part.metadata);
    return NULL;
}
