#include "hub/preview.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "hub/environment.h"
#include "weights/gguf.h"

enum {
    LARGEST_HEADER = 128 << 20,
    MALFORMED_SIZE = 512, // enough to say what it is instead
};

static size_t header_size(MappedFile start, bool is_gguf) {
    Cursor cursor = {.at = start.bytes, .left = start.size};
    uint64_t length = is_gguf ? 0 : cursor_unsigned(&cursor, 8);
    bool whole = is_gguf ? gguf_skip_header(&cursor)
                         : length <= LARGEST_HEADER && cursor_take(&cursor, length, 1) != NULL;
    if (whole) {
        return start.size - cursor.left;
    }
    bool is_cut = cursor.overrun && start.size < LARGEST_HEADER;
    return is_cut || start.size < MALFORMED_SIZE ? 0 : MALFORMED_SIZE;
}

size_t preview_header_size(const char *path, bool is_gguf) {
    MappedFile start;
    if (!file_map(path, &start, &(Error){0})) {
        return 0;
    }
    size_t size = header_size(start, is_gguf);
    file_unmap(&start);
    return size;
}

static bool write_hollow(const char *partial, const RevisionFile *file, const char *path, Error *error) {
    MappedFile start;
    if (!file_map(partial, &start, error)) {
        return false;
    }
    size_t size = header_size(start, text_ends_with(file->path, ".gguf"));
    int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool written = (descriptor >= 0 && file_write_all(descriptor, start.bytes, size) &&
                    ftruncate(descriptor, (off_t)file->size) == 0) ||
                   error_from_errno(error, "cannot write %s", path);
    if (descriptor >= 0) {
        close(descriptor);
    }
    file_unmap(&start);
    return written;
}

// A link to the file if it is whole, and else a hollow copy.
static bool stand_in(const HubCache *cache, const char *commit, const RevisionFile *file, char *path,
                     Error *error) {
    char *places[] = {
        hub_cache_blob_path(cache, file->hash, error),
        hub_cache_file_path(cache, commit, file->path, error),
        hub_cache_partial_path(cache, file->hash, error),
    };
    bool made =
        places[0] != NULL && places[1] != NULL && places[2] != NULL && folder_create_parent(path, error);
    uint64_t partial = 0;
    if (made && hub_cache_holds(cache, commit, file, &partial)) {
        char *target = path_absolute(path_exists(places[0]) ? places[0] : places[1], error);
        made =
            target != NULL && (symlink(target, path) == 0 || error_from_errno(error, "cannot link %s", path));
        free(target);
    } else if (made) {
        made = write_hollow(places[2], file, path, error);
    }
    for (int index = 0; index < 3; index++) {
        free(places[index]);
    }
    return made;
}

static bool inspect_in(const char *folder, const HubCache *cache, const Revision *revision,
                       const EngineOptions *fit, Inspection *inspection, Error *error) {
    bool fine = true;
    for (const RevisionFile *file = revision->files; fine && file < revision->files + revision->count;
         file++) {
        if (file->role == FILE_SETTINGS || file->role == FILE_WEIGHTS) {
            char *path = text_format(error, "%s/%s", folder, file->path);
            fine = path != NULL && stand_in(cache, revision->commit, file, path, error);
            free(path);
        }
    }
    if (!fine || revision->entry == NULL) {
        return fine && inspect(folder, fit, inspection, error);
    }
    char *entry = text_format(error, "%s/%s", folder, revision->entry);
    fine = entry != NULL && inspect(entry, fit, inspection, error);
    free(entry);
    return fine;
}

bool preview_inspect(const HubCache *cache, const char *repository, const Revision *revision,
                     const EngineOptions *fit, Inspection *inspection, Error *error) {
    const char *temporary = environment_text("TMPDIR");
    char *root = text_format(error, "%s/dunlin-XXXXXX", temporary != NULL ? temporary : "/tmp");
    if (root == NULL || (mkdtemp(root) == NULL && !error_from_errno(error, "cannot create %s", root))) {
        free(root);
        return false;
    }
    // A model may be known by its folder's name.
    char *folder = text_format(error, "%s/%s", root, path_name(repository));
    bool inspected = folder != NULL && inspect_in(folder, cache, revision, fit, inspection, error);
    (void)tree_delete(root, &(Error){0});
    free(folder);
    free(root);
    return inspected;
}
