// What one model's videos, sounds and PDFs were unpacked into. A client sends them again with every turn.
// They are kept in memory, and those that were used longest ago make way. Any thread may use this.
#pragma once

#include <stdint.h>

#include "base/lru.h"
#include "chat/conversation.h"

enum {
    RECENTS_MAX_SIZE = 512 << 20,
    RECENTS_MAX_COUNT = 256,
};

typedef Lru Recents;

typedef struct AttachmentKey {
    uint8_t digest[32];
} AttachmentKey;

// The caller owns the result.
Recents *recents_create(Error *error);

// Takes NULL.
void recents_free(Recents *recents);

// A hash of the file and of how it is to be read.
bool recents_key(const Part *attached, AttachmentKey *key, Error *error);

// Appends the parts that are kept under `key`, if any are.
bool recents_find(Recents *recents, const AttachmentKey *key, Message *parts, Error *error);

// Takes over the message's parts, and leaves it with none.
bool recents_add(Recents *recents, const AttachmentKey *key, Message *parts, Error *error);

// About the memory that a message's parts take.
size_t recents_measure(const Message *parts);
