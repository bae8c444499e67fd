// What the cache on disk is keyed by: the content of the model's files, and how this build computes with
// them.
#pragma once

#include <stdatomic.h>

#include "base/buffer.h"
#include "engine/cache/key.h"
#include "engine/runtime.h"

typedef struct ModelFiles {
    Buffer paths; // owned; each ends with a NUL
    size_t size;
    PrefixKey
        identity; // of each file's device, inode, size and times: it changes whenever the content may have
} ModelFiles;

// The caller frees the zeroed `files` whether or not this succeeds.
bool model_files_find(ModelFiles *files, const Checkpoint *checkpoint, Error *error);
void model_files_free(ModelFiles *files);

// Reads every byte. Fails if a file has changed since it was found, or once `*abandon` is set.
bool model_files_hash(const ModelFiles *files, const atomic_bool *abandon, uint64_t *hash, Error *error);

// Runs a few fixed tokens through page 0 and slot 0, and hashes what the last layers of the model and of its
// draft keep of them. That tells apart drafts, quantizations, formats of keys and values, layouts and
// kernels, without anyone having to list them.
bool fingerprint_arithmetic(const Runtime *runtime, uint64_t *hash, Error *error);
