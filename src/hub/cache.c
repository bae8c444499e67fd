#include "hub/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/file.h"
#include "hub/environment.h"
#include "hub/name.h"

bool hub_cache_open(HubCache *cache, const char *repository, Error *error) {
    *cache = (HubCache){0};
    char *root = environment_cache(error);
    if (root == NULL) {
        return false;
    }
    int owner = (int)strcspn(repository, "/");
    cache->folder = text_format(error, "%s/models--%.*s--%s", root, owner, repository, path_name(repository));
    cache->locks =
        cache->folder != NULL ? text_format(error, "%s/.locks/%s", root, path_name(cache->folder)) : NULL;
    free(root);
    return cache->locks != NULL;
}

void hub_cache_close(HubCache *cache) {
    free(cache->folder);
    free(cache->locks);
    *cache = (HubCache){0};
}

char *hub_cache_blob_path(const HubCache *cache, const char *hash, Error *error) {
    return text_format(error, "%s/blobs/%s", cache->folder, hash);
}

char *hub_cache_partial_path(const HubCache *cache, const char *hash, Error *error) {
    return text_format(error, "%s/blobs/%s.incomplete", cache->folder, hash);
}

char *hub_cache_file_path(const HubCache *cache, const char *commit, const char *file, Error *error) {
    return text_format(error, "%s/snapshots/%s%s%s", cache->folder, commit, file != NULL ? "/" : "",
                       file != NULL ? file : "");
}

// ---- Reading

bool folder_visit(const char *folder, FolderVisitor *visit, void *context, Error *error) {
    DIR *entries = opendir(folder);
    if (entries == NULL) {
        return errno == ENOENT || errno == ENOTDIR || error_from_errno(error, "%s", folder);
    }
    bool fine = true;
    for (struct dirent *entry = readdir(entries); fine && entry != NULL; entry = readdir(entries)) {
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) {
            char *path = text_format(error, "%s/%s", folder, entry->d_name);
            fine = path != NULL && visit(context, path, entry->d_name, error);
            free(path);
        }
    }
    closedir(entries);
    return fine;
}

typedef struct SnapshotWalk {
    Revision *revision;
    size_t prefix_length; // of the snapshot's folder and a slash
} SnapshotWalk;

static bool read_entry(void *context, const char *path, const char *name, Error *error) {
    SnapshotWalk *walk = context;
    (void)name;
    struct stat status;
    if (lstat(path, &status) == 0 && S_ISDIR(status.st_mode)) {
        return folder_visit(path, read_entry, walk, error);
    }
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode)) {
        return true; // a link whose blob is gone
    }
    RevisionFile *file =
        revision_add(walk->revision, path + walk->prefix_length, (uint64_t)status.st_size, error);
    if (file == NULL) {
        return error->kind != ERROR_MEMORY; // a strange name is no part of a model
    }
    file->time = status.st_mtime;
    if (strcmp(file->path, SHARD_INDEX) == 0) {
        Error ignored; // without its index, the model counts as not whole
        walk->revision->shard_index = json_read_object(path, &ignored);
    }
    return true;
}

static int compare_paths(const void *first, const void *second) {
    return strcmp(((const RevisionFile *)first)->path, ((const RevisionFile *)second)->path);
}

bool revision_read_folder(const char *path, Revision *revision, Error *error) {
    if (!folder_visit(path, read_entry, &(SnapshotWalk){revision, strlen(path) + 1}, error)) {
        return false;
    }
    if (revision->count > 0) {
        qsort(revision->files, revision->count, sizeof *revision->files, compare_paths);
    }
    return true;
}

static bool read_snapshot(void *context, const char *path, const char *name, Error *error) {
    Snapshots *snapshots = context;
    if (!is_hex(name, COMMIT_DIGITS)) {
        return true;
    }
    Revision *items = realloc(snapshots->items, (snapshots->count + 1) * sizeof *items);
    if (items == NULL) {
        return error_out_of_memory(error);
    }
    snapshots->items = items;
    Revision *revision = &items[snapshots->count++];
    *revision = (Revision){0};
    memcpy(revision->commit, name, sizeof revision->commit);
    return revision_read_folder(path, revision, error);
}

static int64_t newest_time(const Revision *revision) {
    int64_t time = 0;
    for (size_t index = 0; index < revision->count; index++) {
        time = revision->files[index].time > time ? revision->files[index].time : time;
    }
    return time;
}

static int compare_ages(const void *first, const void *second) {
    return (newest_time(first) < newest_time(second)) - (newest_time(first) > newest_time(second));
}

static bool is_main(const HubCache *cache, const char *commit) {
    Error ignored;
    Buffer contents = {0};
    char *path = text_format(&ignored, "%s/refs/main", cache->folder);
    bool same = path != NULL && file_read(path, &contents, &ignored) &&
                text_starts_with(buffer_text(&contents), commit);
    buffer_free(&contents);
    free(path);
    return same;
}

bool hub_cache_read(const HubCache *cache, Snapshots *snapshots, Error *error) {
    *snapshots = (Snapshots){0};
    char *folder = text_format(error, "%s/snapshots", cache->folder);
    bool read = folder != NULL && folder_visit(folder, read_snapshot, snapshots, error);
    free(folder);
    if (!read || snapshots->count == 0) {
        return read;
    }
    Revision *items = snapshots->items;
    qsort(items, snapshots->count, sizeof *items, compare_ages);
    for (size_t index = 0; index < snapshots->count; index++) {
        items[index].is_draft = hub_name_is_draft(path_name(cache->folder));
    }
    for (size_t index = 1; index < snapshots->count; index++) {
        if (is_main(cache, items[index].commit)) {
            Revision current = items[index];
            memmove(items + 1, items, index * sizeof *items);
            items[0] = current;
        }
    }
    return true;
}

void snapshots_free(Snapshots *snapshots) {
    for (size_t index = 0; index < snapshots->count; index++) {
        revision_free(&snapshots->items[index]);
    }
    free(snapshots->items);
    *snapshots = (Snapshots){0};
}

// Takes over `path`, which may be NULL. -1 if no file is there.
static int64_t size_at(char *path) {
    struct stat status;
    bool found = path != NULL && stat(path, &status) == 0 && S_ISREG(status.st_mode);
    free(path);
    return found ? status.st_size : -1;
}

static bool is_in_snapshot(const HubCache *cache, const char *commit, const RevisionFile *file) {
    Error ignored;
    return size_at(hub_cache_file_path(cache, commit, file->path, &ignored)) == (int64_t)file->size;
}

bool hub_cache_holds(const HubCache *cache, const char *commit, const RevisionFile *file, uint64_t *partial) {
    Error ignored;
    int64_t arrived = size_at(hub_cache_partial_path(cache, file->hash, &ignored));
    *partial = arrived > 0 && (uint64_t)arrived <= file->size ? (uint64_t)arrived : 0;
    return is_in_snapshot(cache, commit, file) ||
           size_at(hub_cache_blob_path(cache, file->hash, &ignored)) == (int64_t)file->size;
}

uint64_t hub_cache_free_space(const HubCache *cache) {
    // The nearest folder that exists already is on the same disk.
    Buffer path = {0};
    buffer_printf(&path, "%s%s/blobs", cache->folder[0] == '/' ? "/." : "./", cache->folder);
    struct statvfs disk = {0};
    while (!path.failed && statvfs(path.data, &disk) != 0 && strchr(path.data, '/') != NULL) {
        buffer_truncate(&path, (size_t)(strrchr(path.data, '/') - path.data));
    }
    buffer_free(&path);
    return disk.f_blocks > 0 ? (uint64_t)disk.f_bavail * disk.f_frsize : UINT64_MAX;
}

// ---- Writing

bool folder_create_parent(char *path, Error *error) {
    if (path == NULL) {
        return false;
    }
    char *slash = strrchr(path, '/');
    *slash = '\0';
    bool created = folder_create(path, 0777, error);
    *slash = '/';
    return created;
}

static void wait_for_lock(int descriptor, const RevisionFile *file, const HubOptions *options) {
    // On a file system without locks, the hash still keeps a garbled file from getting its name.
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) {
        return;
    }
    if (options->on_notice != NULL) {
        Error line;
        error_write(&line, ERROR_NONE, "waiting for another program that is downloading %s", file->path);
        options->on_notice(options->context, line.message);
    }
    while (flock(descriptor, LOCK_EX) != 0 && errno == EINTR) {
    }
}

int hub_cache_lock(const HubCache *cache, const RevisionFile *file, const HubOptions *options, Error *error) {
    char *blob = hub_cache_blob_path(cache, file->hash, error);
    char *path = text_format(error, "%s/%s.lock", cache->locks, file->hash);
    int descriptor = -1;
    if (folder_create_parent(blob, error) && folder_create_parent(path, error)) {
        descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
        if (descriptor >= 0) {
            wait_for_lock(descriptor, file, options);
        } else {
            error_from_errno(error, "cannot write %s", path);
        }
    }
    free(path);
    free(blob);
    return descriptor;
}

bool hub_cache_link(const HubCache *cache, const char *commit, const RevisionFile *file, Error *error) {
    if (is_in_snapshot(cache, commit, file)) {
        return true;
    }
    Buffer target = {0};
    for (const char *slash = strchr(file->path, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        buffer_append_text(&target, "../");
    }
    buffer_printf(&target, "../../blobs/%s", file->hash);
    char *path = hub_cache_file_path(cache, commit, file->path, error);
    bool linked = buffer_check(&target, error) && folder_create_parent(path, error);
    if (linked) {
        unlink(path); // whatever is there is broken
        linked = symlink(target.data, path) == 0 || errno == EEXIST ||
                 error_from_errno(error, "cannot link %s", path);
    }
    free(path);
    buffer_free(&target);
    return linked;
}

bool hub_cache_set_main(const HubCache *cache, const char *commit, Error *error) {
    char *path = text_format(error, "%s/refs/main", cache->folder);
    bool set = is_main(cache, commit) ||
               (folder_create_parent(path, error) && file_replace(path, commit, strlen(commit), 0644, error));
    free(path);
    return set;
}

// ---- Deleting

static bool delete_entry(void *context, const char *path, const char *name, Error *error) {
    (void)context;
    (void)name;
    return tree_delete(path, error);
}

bool tree_delete(const char *path, Error *error) {
    struct stat status;
    if (lstat(path, &status) != 0) {
        return errno == ENOENT || error_from_errno(error, "%s", path);
    }
    if (S_ISDIR(status.st_mode) && !folder_visit(path, delete_entry, NULL, error)) {
        return false;
    }
    return remove(path) == 0 || error_from_errno(error, "cannot delete %s", path);
}

// Takes over `path`, which may be NULL. A folder goes only if it is empty.
static void remove_at(char *path) {
    if (path != NULL) {
        (void)remove(path);
    }
    free(path);
}

void hub_cache_discard(const HubCache *cache, const Revision *revision) {
    Error ignored;
    char *snapshots = text_format(&ignored, "%s/snapshots", cache->folder);
    bool is_new = snapshots != NULL && !path_exists(snapshots);
    free(snapshots);
    for (const RevisionFile *file = revision->files; file < revision->files + revision->count; file++) {
        int lock = file->role != FILE_UNUSED ? hub_cache_lock(cache, file, &(HubOptions){0}, &ignored) : -1;
        if (lock >= 0) {
            remove_at(hub_cache_partial_path(cache, file->hash, &ignored));
            remove_at(is_new ? hub_cache_blob_path(cache, file->hash, &ignored) : NULL);
            close(lock);
        }
    }
    remove_at(text_format(&ignored, "%s/blobs", cache->folder));
    (void)rmdir(cache->folder);
}
