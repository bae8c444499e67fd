// Listing the models in the cache, and deleting them.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "hub/cache.h"
#include "hub/environment.h"
#include "hub/name.h"

// ---- Listing

// Takes over the model's strings. Of two models with one name, the first stays.
static bool add_model(HubModels *models, HubModel model, Error *error) {
    bool known = false;
    for (size_t index = 0; model.name != NULL && index < models->count; index++) {
        known |= model.path != NULL && strcmp(models->items[index].name, model.name) == 0;
    }
    HubModel *items =
        model.name != NULL && !known ? realloc(models->items, (models->count + 1) * sizeof *items) : NULL;
    if (items == NULL) {
        free(model.name);
        free(model.path);
        return known || error_out_of_memory(error);
    }
    items[models->count++] = model;
    models->items = items;
    return true;
}

static bool add_if_whole(HubModels *models, const HubCache *cache, const char *repository, Revision *revision,
                         const char *variant, Error *error) {
    Error ignored;
    if (!revision_choose(revision, variant, &ignored) || (variant[0] == '\0' && revision->entry != NULL)) {
        return true;
    }
    HubModel model = {.path = hub_cache_file_path(cache, revision->commit, revision->entry, error)};
    if (model.path == NULL) {
        return false;
    }
    model.name = text_format(error, "%s%s%s", repository, variant[0] != '\0' ? ":" : "", variant);
    for (size_t index = 0; index < revision->count; index++) {
        const RevisionFile *file = &revision->files[index];
        if (file->role != FILE_UNUSED) {
            model.size += file->size;
            model.time = file->time > model.time ? file->time : model.time;
        }
    }
    return add_model(models, model, error);
}

static bool list_revision(HubModels *models, const HubCache *cache, const char *repository,
                          Revision *revision, Error *error) {
    bool fine = add_if_whole(models, cache, repository, revision, "", error);
    for (size_t index = 0; fine && index < revision->count; index++) {
        Buffer variant = {0};
        if (revision_variant_of(revision, &revision->files[index], &variant)) {
            fine = buffer_check(&variant, error) &&
                   add_if_whole(models, cache, repository, revision, buffer_text(&variant), error);
        }
        buffer_free(&variant);
    }
    return fine;
}

static bool count_partial(void *context, const char *path, const char *name, Error *error) {
    HubModel *rest = context;
    (void)error;
    struct stat status;
    if (text_ends_with(name, ".incomplete") && stat(path, &status) == 0) {
        rest->size += (uint64_t)status.st_size;
        rest->time = status.st_mtime > rest->time ? status.st_mtime : rest->time;
    }
    return true;
}

static bool list_partial(HubModels *models, const HubCache *cache, const char *repository, Error *error) {
    HubModel rest = {0};
    char *blobs = hub_cache_blob_path(cache, "", error);
    bool fine = blobs != NULL && folder_visit(blobs, count_partial, &rest, error);
    free(blobs);
    if (!fine || rest.size == 0) {
        return fine;
    }
    rest.name = strdup(repository);
    return add_model(models, rest, error);
}

static bool list_repository(void *context, const char *path, const char *name, Error *error) {
    (void)path;
    const char *owner = text_starts_with(name, "models--") ? name + strlen("models--") : "";
    const char *divider = strstr(owner, "--");
    if (divider == NULL) {
        return true;
    }
    char *repository = text_format(error, "%.*s/%s", (int)(divider - owner), owner, divider + 2);
    HubCache cache = {0};
    Snapshots snapshots = {0};
    bool fine = repository != NULL && hub_cache_open(&cache, repository, error) &&
                hub_cache_read(&cache, &snapshots, error);
    for (size_t index = 0; fine && index < snapshots.count; index++) {
        fine = list_revision(context, &cache, repository, &snapshots.items[index], error);
    }
    fine = fine && list_partial(context, &cache, repository, error);
    snapshots_free(&snapshots);
    hub_cache_close(&cache);
    free(repository);
    return fine;
}

static int compare_names(const void *first, const void *second) {
    return strcmp(((const HubModel *)first)->name, ((const HubModel *)second)->name);
}

bool hub_list(HubModels *models, Error *error) {
    *models = (HubModels){0};
    char *root = environment_cache(error);
    bool listed = root != NULL && folder_visit(root, list_repository, models, error);
    free(root);
    if (models->count > 0) {
        qsort(models->items, models->count, sizeof *models->items, compare_names);
    }
    return listed;
}

void hub_models_free(HubModels *models) {
    for (size_t index = 0; index < models->count; index++) {
        free(models->items[index].name);
        free(models->items[index].path);
    }
    free(models->items);
    *models = (HubModels){0};
}

// ---- Deleting

// Never follows a link. Adds the bytes of the files to `context`.
static bool delete_tree(void *context, const char *path, const char *name, Error *error) {
    (void)name;
    struct stat status;
    if (lstat(path, &status) != 0) {
        return errno == ENOENT || error_from_errno(error, "%s", path);
    }
    if (S_ISDIR(status.st_mode)) {
        return folder_visit(path, delete_tree, context, error) &&
               (rmdir(path) == 0 || error_from_errno(error, "cannot delete %s", path));
    }
    *(uint64_t *)context += S_ISREG(status.st_mode) ? (uint64_t)status.st_size : 0;
    return unlink(path) == 0 || error_from_errno(error, "cannot delete %s", path);
}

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

static bool blob_is_kept(const Revision *all, const char *hash) {
    for (size_t index = 0; index < all->count; index++) {
        if (all->files[index].role == FILE_UNUSED && strcmp(all->files[index].hash, hash) == 0) {
            return true;
        }
    }
    return false;
}

// Takes over `path`, which is NULL after a failure.
static bool delete_path(char *path, uint64_t *freed, Error *error) {
    bool deleted = path != NULL && delete_tree(freed, path, NULL, error);
    free(path);
    return deleted;
}

static bool remove_variant(const HubCache *cache, const char *variant, uint64_t *freed, Error *error) {
    Snapshots snapshots;
    Revision all = {0};
    bool fine = hub_cache_read(cache, &snapshots, error);
    for (size_t index = 0; fine && index < snapshots.count; index++) {
        fine = gather_files(cache, &snapshots.items[index], &all, error);
    }
    fine = fine && (revision_mark_variant(&all, variant, error) || error_prefix(error, "on this disk"));
    for (size_t index = 0; fine && index < all.count; index++) {
        const RevisionFile *file = &all.files[index];
        if (file->role == FILE_UNUSED) {
            continue;
        }
        for (size_t number = 0; fine && number < snapshots.count; number++) {
            fine = delete_path(hub_cache_file_path(cache, snapshots.items[number].commit, file->path, error),
                               freed, error);
        }
        if (fine && file->hash[0] != '\0' && !blob_is_kept(&all, file->hash)) {
            fine = delete_path(hub_cache_blob_path(cache, file->hash, error), freed, error);
        }
    }
    revision_free(&all);
    snapshots_free(&snapshots);
    return fine;
}

bool hub_remove(const char *name, uint64_t *freed, Error *error) {
    *freed = 0;
    if (path_exists(name)) {
        return error_set(error, ERROR_INVALID,
                         "%s is a path, and only downloads are deleted: give the model's name", name);
    }
    HubName parsed;
    if (!hub_name_parse(name, &parsed, error)) {
        return false;
    }
    HubCache cache;
    bool removed = hub_cache_open(&cache, parsed.repository, error) &&
                   (path_exists(cache.folder) || error_set(error, ERROR_NOT_FOUND, "it is not on disk")) &&
                   (parsed.variant[0] != '\0' ? remove_variant(&cache, parsed.variant, freed, error)
                                              : delete_tree(freed, cache.folder, NULL, error));
    hub_cache_close(&cache);
    return removed || error_prefix(error, "%s", parsed.repository);
}
