#include "hub/removal.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "hub/cache.h"
#include "hub/neighbours.h"
#include "hub/settle.h"

// Never follows a link. Adds the bytes of the files to `context`.
static bool measure(void *context, const char *path, const char *name, Error *error) {
    (void)name;
    struct stat status;
    if (lstat(path, &status) != 0) {
        return true;
    }
    *(uint64_t *)context += S_ISREG(status.st_mode) ? (uint64_t)status.st_size : 0;
    return !S_ISDIR(status.st_mode) || folder_visit(path, measure, context, error);
}

// NULL after the last. `path` is NULL for the first.
static const char *next_path(const Removal *removal, const char *path) {
    size_t offset = path != NULL ? (size_t)(path - removal->paths.data) + strlen(path) + 1 : 0;
    return offset < removal->paths.length ? removal->paths.data + offset : NULL;
}

// Takes over `path`, which is NULL after a failure.
static bool condemn(Removal *removal, char *path, Error *error) {
    const char *known = next_path(removal, NULL);
    while (path != NULL && known != NULL && strcmp(known, path) != 0) {
        known = next_path(removal, known);
    }
    bool fine = path != NULL;
    if (fine && known == NULL) {
        buffer_append(&removal->paths, path, strlen(path) + 1);
        fine = buffer_check(&removal->paths, error) && measure(&removal->size, path, NULL, error);
    }
    free(path);
    return fine;
}

// ---- Choosing among the files of all snapshots

// The name of the blob that a snapshot's link points to, or "".
static void read_blob_name(const char *link, char hash[SHA256_DIGITS + 1]) {
    char target[1024] = "";
    const char *name = readlink(link, target, sizeof target - 1) > 0 ? path_name(target) : "";
    bool is_blob = is_hex(name, SHA256_DIGITS) || is_hex(name, SHA1_DIGITS);
    memcpy(hash, is_blob ? name : "", is_blob ? strlen(name) + 1 : 1);
}

// Adds a snapshot's files to `all`, each with its blob. A variant must mean the same in every snapshot.
static bool gather_files(const HubCache *cache, const Revision *snapshot, Revision *all, Error *error) {
    for (size_t index = 0; index < snapshot->count; index++) {
        RevisionFile *file = revision_add(all, snapshot->files[index].path, 0, error);
        char *link = file != NULL ? hub_cache_file_path(cache, snapshot->commit, file->path, error) : NULL;
        if (link == NULL) {
            return false;
        }
        read_blob_name(link, file->hash);
        free(link);
    }
    return true;
}

// The newest snapshot's files come first, and each is the first of its path.
static void spare_current(Revision *all, bool marks_all) {
    for (RevisionFile *file = all->files; file < all->files + all->count; file++) {
        bool is_outdated = strcmp(revision_find(all, file->path)->hash, file->hash) != 0;
        file->role = is_outdated && (marks_all || file->role != FILE_UNUSED) ? FILE_WEIGHTS : FILE_UNUSED;
    }
}

static bool blob_is_kept(const Revision *all, const char *hash) {
    for (size_t index = 0; index < all->count; index++) {
        if (all->files[index].role == FILE_UNUSED && strcmp(all->files[index].hash, hash) == 0) {
            return true;
        }
    }
    return false;
}

// `all` holds the snapshots' files in their order.
static bool condemn_marked(const HubCache *cache, const Snapshots *snapshots, const Revision *all,
                           Removal *removal, Error *error) {
    const RevisionFile *file = all->files;
    for (const Revision *snapshot = snapshots->items; snapshot < snapshots->items + snapshots->count;
         snapshot++) {
        for (size_t left = snapshot->count; left > 0; left--, file++) {
            bool is_last_use = file->hash[0] != '\0' && !blob_is_kept(all, file->hash);
            if (file->role != FILE_UNUSED &&
                (!condemn(removal, hub_cache_file_path(cache, snapshot->commit, file->path, error), error) ||
                 (is_last_use && !condemn(removal, hub_cache_blob_path(cache, file->hash, error), error)))) {
                return false;
            }
        }
    }
    return true;
}

static bool plan_files(const HubCache *cache, const char *variant, bool outdated, Removal *removal,
                       Error *error) {
    Snapshots snapshots;
    Revision all = {0};
    bool fine = hub_cache_read(cache, &snapshots, error);
    for (size_t index = 0; fine && index < snapshots.count; index++) {
        fine = gather_files(cache, &snapshots.items[index], &all, error);
    }
    fine = fine && (variant[0] == '\0' || revision_mark_variant(&all, variant, error) ||
                    error_prefix(error, "on this disk"));
    if (fine && outdated) {
        spare_current(&all, variant[0] == '\0');
    }
    fine = fine && condemn_marked(cache, &snapshots, &all, removal, error);
    revision_free(&all);
    snapshots_free(&snapshots);
    return fine;
}

// ---- The whole

static bool check_name(const char *name, Error *error) {
    if (path_exists(name)) {
        return error_set(error, ERROR_INVALID,
                         "%s is a path, and only downloads are deleted: give the model's name", name);
    }
    return neighbour_of(name) == NULL ||
           error_set(error, ERROR_INVALID, "%.200s belongs to %s: delete it there", name, neighbour_of(name));
}

bool removal_plan(const char *name, bool outdated, Removal *removal, Error *error) {
    HubName parsed;
    if (!check_name(name, error) || !hub_name_parse(name, &parsed, error)) {
        return false;
    }
    settle_variant(&parsed, &(HubOptions){0});
    removal->name = hub_name_text(&parsed);
    HubCache cache;
    bool planned =
        hub_cache_open(&cache, parsed.repository, error) &&
        (path_exists(cache.folder) || error_set(error, ERROR_NOT_FOUND, "it is not among the downloads")) &&
        (parsed.variant[0] != '\0' || outdated
             ? plan_files(&cache, parsed.variant, outdated, removal, error)
             : condemn(removal, text_format(error, "%s", cache.folder), error));
    hub_cache_close(&cache);
    return planned || error_prefix(error, "%s", parsed.repository);
}

bool removal_carry_out(const Removal *removal, Error *error) {
    for (const char *path = next_path(removal, NULL); path != NULL; path = next_path(removal, path)) {
        if (!tree_delete(path, error)) {
            return false;
        }
    }
    return true;
}

void removal_free(Removal *removal) {
    buffer_free(&removal->paths);
}
