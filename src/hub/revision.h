// The files of one commit of a repository, as the hub lists them or as they lie in the cache, and the choice
// of those that make up a model. The same choice over both is what lets a model start offline.
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/json.h"

#define SHARD_INDEX "model.safetensors.index.json"

enum {
    COMMIT_DIGITS = 40,
    SHA1_DIGITS = 40,
    SHA256_DIGITS = 64,
};

typedef enum FileRole {
    FILE_UNUSED,
    FILE_SETTINGS, // configuration, tokenizer, template
    FILE_WEIGHTS,
    FILE_VISION, // what lets a GGUF model see
} FileRole;

typedef struct RevisionFile {
    char *path; // owned; relative, and checked to stay inside its folder
    uint64_t size;
    int64_t time; // in the cache only
    // From the hub only, and empty if it withholds it. SHA-256 for a large file, and Git's id for a small
    // one.
    char hash[SHA256_DIGITS + 1];
    FileRole role;
} RevisionFile;

// A zeroed Revision is empty.
typedef struct Revision {
    char commit[COMMIT_DIGITS + 1];
    RevisionFile *files; // owned
    size_t count;
    bool is_draft;     // so it has no tokenizer
    Json *shard_index; // owned; SHARD_INDEX's contents, or NULL
    const char
        *entry; // after revision_choose: the first GGUF file's path, or NULL for a folder of safetensors
} Revision;

// The new file, borrowed until the next is added; or NULL.
RevisionFile *revision_add(Revision *revision, const char *path, uint64_t size, Error *error);
RevisionFile *revision_find(const Revision *revision, const char *path);
void revision_free(Revision *revision);

// Gives each file its role. Fails unless every file that the model needs is there.
// Without a variant: the safetensors if there are any, and else the usual 4-bit GGUF.
bool revision_choose(Revision *revision, const char *variant, Error *error);

// After revision_choose: the path of the model in a folder that holds these files. The caller frees it.
char *revision_entry_path(const Revision *revision, const char *folder, Error *error);

// After revision_choose: the best vision file for a GGUF model, borrowed; or NULL.
RevisionFile *revision_find_vision(const Revision *revision);

// Marks the parts of a GGUF variant that are there, be they all or not.
bool revision_mark_variant(Revision *revision, const char *variant, Error *error);

// Appends the shortest variant that names this file. False if no model begins with the file.
bool revision_variant_of(const Revision *revision, const RevisionFile *file, Buffer *variant);

uint64_t revision_size(const Revision *revision, FileRole role);

bool is_hex(const char *text, size_t digits);
