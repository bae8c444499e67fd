// A repository on the hub: what its main branch holds, and its files' bytes.
#pragma once

#include "hub/http.h"
#include "hub/revision.h"

// Everything is borrowed.
typedef struct Remote {
    Http *http;
    const char *repository;
    const HubOptions *options;
} Remote;

// Fills the empty `revision`, which the caller frees in any case.
bool remote_read_revision(const Remote *remote, Revision *revision, Error *error);

// The caller frees the result.
char *remote_file_url(const Remote *remote, const char *commit, const char *path, Error *error);

// Makes `blob` hold the file, going on from what BLOB.incomplete has. The blob gets its name only once its
// hash is right. The caller holds the blob's lock. Adds the file to `progress`.
// With `header_only`, a large file of weights may be left incomplete once its header has arrived.
bool remote_download(const Remote *remote, const char *commit, const RevisionFile *file, const char *blob,
                     bool header_only, HubProgress *progress, Error *error);
