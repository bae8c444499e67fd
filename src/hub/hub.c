#include "hub/hub.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "hub/cache.h"
#include "hub/environment.h"
#include "hub/name.h"
#include "hub/remote.h"

SizeText size_text(uint64_t bytes) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    double value = (double)bytes;
    int unit = 0;
    for (; value >= 999.5 && unit < 6; unit++) {
        value /= 1000;
    }
    SizeText size;
    (void)snprintf(size.text, sizeof size.text, "%.*f %s", unit > 0 && value < 99.95, value, units[unit]);
    return size;
}

static void notify(const HubOptions *options, const Error *line) {
    if (options->on_notice != NULL) {
        options->on_notice(options->context, line->message);
    }
}

// One revision on its way into the cache.
typedef struct Pull {
    const HubCache *cache;
    Remote remote;
    Revision revision;
    HubProgress progress;
} Pull;

static bool check_memory(uint64_t weights, const HubOptions *options, Error *error) {
    double share = options->memory > 0 ? (double)weights / (double)options->memory : 0;
    if (share <= 0.75) {
        return true;
    }
    Error line;
    error_write(&line, ERROR_NONE,
                "the weights take %s, %.0f%% of the %s of memory that the back end can use",
                size_text(weights).text, share * 100, size_text(options->memory).text);
    if (share > 0.9 && !options->force) {
        return error_set(error, ERROR_MEMORY, "%.300s; choose a smaller model or variant, or add --force",
                         line.message);
    }
    error_write_prefix(&line, "warning: %s",
                       share < 1 ? "little room is left for a context" : "it may not load");
    notify(options, &line);
    return true;
}

// Totals what is missing, and checks that it will fit.
static bool plan(Pull *pull, Error *error) {
    uint64_t to_write = 0;
    bool lacks_weights = false;
    for (size_t index = 0; index < pull->revision.count; index++) {
        const RevisionFile *file = &pull->revision.files[index];
        uint64_t partial = 0;
        if (file->role == FILE_UNUSED ||
            hub_cache_holds(pull->cache, pull->revision.commit, file, &partial)) {
            continue;
        }
        if (file->hash[0] == '\0') {
            return http_explain_gate(pull->remote.http, error);
        }
        pull->progress.total += file->size;
        to_write += file->size - partial;
        lacks_weights |= file->role == FILE_WEIGHTS;
    }
    if (lacks_weights &&
        !check_memory(revision_size(&pull->revision, FILE_WEIGHTS), pull->remote.options, error)) {
        return false;
    }
    uint64_t space = hub_cache_free_space(pull->cache);
    return to_write <= space ||
           error_set(
               error, ERROR_SYSTEM,
               "it needs %s of disk, and %s is free for %.250s; make room, or point HF_HOME at a larger disk",
               size_text(to_write).text, size_text(space).text, pull->cache->folder);
}

static bool fetch_blob(Pull *pull, const RevisionFile *file, Error *error) {
    const char *commit = pull->revision.commit;
    uint64_t partial = 0;
    if (hub_cache_holds(pull->cache, commit, file, &partial)) {
        return true;
    }
    int lock = hub_cache_lock(pull->cache, file, pull->remote.options, error);
    if (lock < 0) {
        return false;
    }
    bool fetched = hub_cache_holds(pull->cache, commit, file, &partial);
    if (fetched) { // by the program that had the lock
        pull->progress.done += file->size;
    } else {
        char *blob = hub_cache_blob_path(pull->cache, file->hash, error);
        fetched = blob != NULL && remote_download(&pull->remote, commit, file, blob, &pull->progress, error);
        free(blob);
    }
    close(lock);
    return fetched;
}

static bool fetch_files(Pull *pull, FileRole role, Error *error) {
    for (size_t index = 0; index < pull->revision.count; index++) {
        const RevisionFile *file = &pull->revision.files[index];
        if (file->role == role && !(fetch_blob(pull, file, error) &&
                                    hub_cache_link(pull->cache, pull->revision.commit, file, error))) {
            return error_prefix(error, "%s", file->path);
        }
    }
    return true;
}

// The weights come last, so that a snapshot that has them all lacks nothing else.
static bool pull_revision(Pull *pull, const char *variant, Error *error) {
    return revision_choose(&pull->revision, variant, error) && plan(pull, error) &&
           fetch_files(pull, FILE_SETTINGS, error) && fetch_files(pull, FILE_WEIGHTS, error) &&
           hub_cache_set_main(pull->cache, pull->revision.commit, error);
}

// Sets `*path`, which the caller frees, only if some snapshot holds the whole model.
static bool find_on_disk(const HubCache *cache, const char *variant, char **path, Error *error) {
    Snapshots snapshots;
    bool fine = hub_cache_read(cache, &snapshots, error);
    for (size_t index = 0; fine && *path == NULL && index < snapshots.count; index++) {
        Revision *revision = &snapshots.items[index];
        Error ignored;
        if (revision_choose(revision, variant, &ignored)) {
            *path = hub_cache_file_path(cache, revision->commit, revision->entry, error);
            fine = *path != NULL;
        }
    }
    snapshots_free(&snapshots);
    return fine;
}

// `*path` is the copy on disk or NULL, and becomes that of the hub's newest revision.
static bool update(const HubCache *cache, const HubName *name, const HubOptions *options, char **path,
                   Error *error) {
    Pull pull = {.cache = cache, .remote = {http_open(error), name->repository, options}};
    bool fine = pull.remote.http != NULL && remote_read_revision(&pull.remote, &pull.revision, error);
    if (fine) {
        free(*path);
        pull.revision.is_draft = hub_name_is_draft(name->repository);
        fine = pull_revision(&pull, name->variant, error);
        *path = fine ? hub_cache_file_path(cache, pull.revision.commit, pull.revision.entry, error) : NULL;
    } else if (*path != NULL) {
        error_write_prefix(error, "keeping the copy on disk");
        notify(options, error);
    }
    revision_free(&pull.revision);
    http_close(pull.remote.http);
    return *path != NULL;
}

static atomic_bool downloads_forbidden;

void hub_forbid_downloads(void) {
    atomic_store(&downloads_forbidden, true);
}

static bool locate(const HubCache *cache, const HubName *name, const HubOptions *options, char **path,
                   Error *error) {
    if (!find_on_disk(cache, name->variant, path, error)) {
        return false;
    }
    if (options->on_disk_only || atomic_load(&downloads_forbidden)) {
        return *path != NULL ||
               error_set(error, ERROR_NOT_FOUND, "it is not on disk: `dunlin pull` fetches it");
    }
    if (environment_is_offline()) {
        return *path != NULL ||
               error_set(error, ERROR_NOT_FOUND, "it is not on disk, and HF_HUB_OFFLINE is set");
    }
    return (*path != NULL && !options->refresh) || update(cache, name, options, path, error);
}

char *hub_resolve(const char *name, const HubOptions *options, Error *error) {
    if (path_exists(name)) {
        return text_format(error, "%s", name);
    }
    HubName parsed;
    if (!hub_name_parse(name, &parsed, error)) {
        return NULL;
    }
    HubCache cache;
    char *path = NULL;
    if (!hub_cache_open(&cache, parsed.repository, error) ||
        !locate(&cache, &parsed, options, &path, error)) {
        error_prefix(error, "%s", parsed.repository);
    }
    hub_cache_close(&cache);
    return path;
}

bool hub_is_on_disk(const char *name) {
    if (path_exists(name)) {
        return true;
    }
    Error ignored;
    HubName parsed;
    HubCache cache = {0};
    char *path = NULL;
    bool found = hub_name_parse(name, &parsed, &ignored) &&
                 hub_cache_open(&cache, parsed.repository, &ignored) &&
                 find_on_disk(&cache, parsed.variant, &path, &ignored) && path != NULL;
    hub_cache_close(&cache);
    free(path);
    return found;
}
