#include "server/attachments/recents.h"

#include <openssl/evp.h>

#include "models/senses/medium.h"

static void clear_parts(void *parts) {
    message_clear_parts(parts);
}

Recents *recents_create(Error *error) {
    return lru_create((LruRules){RECENTS_MAX_SIZE, RECENTS_MAX_COUNT, sizeof(Message), clear_parts}, error);
}

void recents_free(Recents *recents) {
    lru_free(recents);
}

bool recents_key(const Part *attached, AttachmentKey *key, Error *error) {
    const Attachment *attachment = &attached->attachment;
    double manner[] = {attachment->kind, attachment->frames_per_second, attachment->max_frames};
    EVP_MD_CTX *state = EVP_MD_CTX_new();
    bool hashed = state != NULL && EVP_DigestInit_ex(state, EVP_sha256(), NULL) == 1 &&
                  EVP_DigestUpdate(state, manner, sizeof manner) == 1 &&
                  EVP_DigestUpdate(state, attached->bytes.data, attached->bytes.length) == 1 &&
                  EVP_DigestFinal_ex(state, key->digest, NULL) == 1;
    EVP_MD_CTX_free(state);
    return hashed || error_out_of_memory(error);
}

bool recents_find(Recents *recents, const AttachmentKey *key, Message *parts, Error *error) {
    const Message *kept = lru_borrow(recents, key, sizeof *key);
    if (kept == NULL) {
        return true;
    }
    bool copied = message_add_parts(parts, kept->parts, kept->part_count, error);
    lru_give_back(recents);
    return copied;
}

bool recents_add(Recents *recents, const AttachmentKey *key, Message *parts, Error *error) {
    return lru_put(recents, key, sizeof *key, parts, recents_measure(parts), error);
}

static size_t medium_size(const Medium *medium) {
    size_t frame_size = medium->frames != NULL ? picture_size(medium->frames) : 0;
    return medium->file.length + (size_t)medium->frame_count * frame_size +
           (size_t)medium->sample_count * sizeof *medium->samples;
}

size_t recents_measure(const Message *parts) {
    size_t size = 0;
    for (int i = 0; i < parts->part_count; i++) {
        const Part *part = &parts->parts[i];
        size += part->bytes.length + (part->medium != NULL ? medium_size(part->medium) : 0);
    }
    return size;
}
