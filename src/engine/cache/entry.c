#include "engine/cache/entry.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"

enum {
    FORMAT_VERSION = 1,
    PIECE_SIZE = 256 << 10, // pieces are hashed apart, so that threads can share a file
    SPACE_DIGITS = 16,
    KEY_DIGITS = 32,
};

static const char MAGIC[] = {'d', 'u', 'n', 'l', 'i', 'n', ' ', 'c', 'a', 'c', 'h', 'e'};
static const char *const SUFFIXES[ENTRY_KIND_COUNT] = {".page", ".state", ".weights", ".row"};

typedef struct Header {
    char magic[sizeof MAGIC];
    uint32_t version;
    Entry entry;
    char label[ENTRY_LABEL_SIZE];
    uint64_t checksum; // the hash of the above, plus each piece's hash seeded with its number
} Header;

_Static_assert(sizeof(Header) == 256, "a header has no padding");

Entry entry_make(EntryKind kind, uint64_t space, PrefixKey parent, const int32_t *tokens, int token_count,
                 size_t size) {
    Entry entry = {.space = space, .parent = parent, .token_count = token_count, .kind = kind, .size = size};
    for (int index = 0; index < token_count; index++) {
        entry.tokens[index] = tokens[index];
    }
    return entry;
}

EntryName entry_name(const Entry *entry) {
    EntryName name;
    PrefixKey key = prefix_key(entry->parent, entry->tokens, entry->token_count);
    (void)snprintf(name.text, sizeof name.text, "%016" PRIx64 "-%016" PRIx64 "%016" PRIx64 "%s", entry->space,
                   key.high, key.low, SUFFIXES[entry->kind]);
    return name;
}

bool entry_parse_name(const char *name, uint64_t *space, EntryKind *kind) {
    static const char digits[] = "0123456789abcdef";
    if (strspn(name, digits) != SPACE_DIGITS || name[SPACE_DIGITS] != '-' ||
        strspn(name + SPACE_DIGITS + 1, digits) != KEY_DIGITS) {
        return false;
    }
    *space = strtoull(name, NULL, 16);
    for (*kind = 0; *kind < ENTRY_KIND_COUNT; ++*kind) {
        if (strcmp(name + SPACE_DIGITS + 1 + KEY_DIGITS, SUFFIXES[*kind]) == 0) {
            return true;
        }
    }
    return false;
}

size_t entry_file_size(const Entry *entry) {
    return sizeof(Header) + entry->size;
}

static int piece_count(const Entry *entry) {
    return (int)((entry->size + PIECE_SIZE - 1) / PIECE_SIZE);
}

static size_t piece_size(const Entry *entry, int piece) {
    size_t left = entry->size - (size_t)piece * PIECE_SIZE;
    return left < PIECE_SIZE ? left : PIECE_SIZE;
}

static uint64_t hash_piece(const Entry *entry, const uint8_t *payload, int piece) {
    return XXH3_64bits_withSeed(payload + (size_t)piece * PIECE_SIZE, piece_size(entry, piece),
                                (uint64_t)piece);
}

static uint64_t hash_header(const Header *header) {
    return XXH3_64bits(header, offsetof(Header, checksum));
}

bool entry_write(int descriptor, const Entry *entry, const char *label, const uint8_t *payload) {
    Header header = {.version = FORMAT_VERSION, .entry = *entry};
    memcpy(header.magic, MAGIC, sizeof MAGIC);
    (void)snprintf(header.label, sizeof header.label, "%s", label);
    header.checksum = hash_header(&header);
    for (int piece = 0; piece < piece_count(entry); piece++) {
        header.checksum += hash_piece(entry, payload, piece);
    }
    return file_write_all(descriptor, &header, sizeof header) &&
           file_write_all(descriptor, payload, entry->size);
}

// ---- Reading ----

typedef struct Reading {
    int descriptor;
    const Entry *entry;
    uint8_t *payload;
    _Atomic uint64_t checksum;
    atomic_bool cut_short;
} Reading;

static void read_piece(void *context, int piece, int worker) {
    (void)worker;
    Reading *reading = context;
    size_t offset = (size_t)piece * PIECE_SIZE;
    size_t size = piece_size(reading->entry, piece);
    if (pread(reading->descriptor, reading->payload + offset, size, (off_t)(sizeof(Header) + offset)) !=
        (ssize_t)size) {
        reading->cut_short = true;
        return;
    }
    reading->checksum += hash_piece(reading->entry, reading->payload, piece);
}

static bool read_header(int descriptor, Header *header) {
    return pread(descriptor, header, sizeof *header, 0) == sizeof *header &&
           memcmp(header->magic, MAGIC, sizeof MAGIC) == 0 && header->version == FORMAT_VERSION;
}

bool entry_read(int descriptor, const Entry *entry, uint8_t *payload, Pool *pool) {
    Header header;
    if (!read_header(descriptor, &header) || memcmp(&header.entry, entry, sizeof *entry) != 0) {
        return false;
    }
    Reading reading = {descriptor, entry, payload, .checksum = hash_header(&header)};
    if (pool != NULL) {
        pool_run(pool, piece_count(entry), read_piece, &reading);
    } else {
        for (int piece = 0; piece < piece_count(entry); piece++) {
            read_piece(&reading, piece, 0);
        }
    }
    return !reading.cut_short && reading.checksum == header.checksum;
}

bool entry_read_label(int descriptor, char label[ENTRY_LABEL_SIZE]) {
    Header header;
    if (!read_header(descriptor, &header)) {
        return false;
    }
    memcpy(label, header.label, ENTRY_LABEL_SIZE);
    label[ENTRY_LABEL_SIZE - 1] = '\0';
    for (char *letter = label; *letter != '\0'; letter++) {
        if (iscntrl((unsigned char)*letter)) {
            *letter = '?';
        }
    }
    return true;
}
