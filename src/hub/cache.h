// One repository's place in the Hugging Face cache:
//
//     models--OWNER--REPO/blobs/HASH               a file's bytes; HASH.incomplete while they arrive
//     models--OWNER--REPO/snapshots/COMMIT/PATH    a relative link to a blob
//     models--OWNER--REPO/refs/main                the commit that was last seen
//     .locks/models--OWNER--REPO/HASH.lock         held by whoever writes that blob
#pragma once

#include "hub/hub.h"
#include "hub/revision.h"

typedef struct HubCache {
    char *folder; // owned
    char *locks;  // owned
} HubCache;

// Creates nothing. The caller closes it in any case.
bool hub_cache_open(HubCache *cache, const char *repository, Error *error);
void hub_cache_close(HubCache *cache);

// The snapshots: that of refs/main, then the others from the newest. A zeroed list is empty.
typedef struct Snapshots {
    Revision *items; // owned
    size_t count;
} Snapshots;

// The caller frees `snapshots` in any case.
bool hub_cache_read(const HubCache *cache, Snapshots *snapshots, Error *error);
void snapshots_free(Snapshots *snapshots);

// Each returns a path that the caller frees, or NULL. A NULL `file` gives the snapshot's folder.
char *hub_cache_blob_path(const HubCache *cache, const char *hash, Error *error);
char *hub_cache_partial_path(const HubCache *cache, const char *hash, Error *error);
char *hub_cache_file_path(const HubCache *cache, const char *commit, const char *file, Error *error);

// Whether the bytes are there, as a blob or as the snapshot's own file. If not, `*partial` of them are.
bool hub_cache_holds(const HubCache *cache, const char *commit, const RevisionFile *file, uint64_t *partial);

// Waits for the blob's lock, and makes the folder of blobs. Returns a descriptor to close, or -1.
int hub_cache_lock(const HubCache *cache, const RevisionFile *file, const HubOptions *options, Error *error);

// Puts a file that the cache holds into the snapshot.
bool hub_cache_link(const HubCache *cache, const char *commit, const RevisionFile *file, Error *error);

bool hub_cache_set_main(const HubCache *cache, const char *commit, Error *error);

// Deletes what was fetched of the chosen files of a revision that is not wanted after all.
void hub_cache_discard(const HubCache *cache, const Revision *revision);

// The bytes that may still be written to the cache's disk; UINT64_MAX if it does not say.
uint64_t hub_cache_free_space(const HubCache *cache);

// Calls `visit` with the path and name of each entry of a folder. A folder that is not there is empty.
typedef bool FolderVisitor(void *context, const char *path, const char *name, Error *error);
bool folder_visit(const char *folder, FolderVisitor *visit, void *context, Error *error);

// Adds the files below a folder to the empty `revision`, which the caller frees in any case.
bool revision_read_folder(const char *path, Revision *revision, Error *error);

// `path` is as it was afterwards. Takes NULL, after a failure.
bool folder_create_parent(char *path, Error *error);

// A file, or a folder with all that it holds. Never follows a link. One that is not there counts as deleted.
bool tree_delete(const char *path, Error *error);
