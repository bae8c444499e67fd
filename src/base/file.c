#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#include <mach-o/dyld.h>
#endif

static bool map_descriptor(int descriptor, const char *path, MappedFile *file, Error *error) {
    struct stat status;
    if (fstat(descriptor, &status) != 0) {
        return error_from_errno(error, "%s", path);
    }
    if (!S_ISREG(status.st_mode)) {
        return error_set(error, ERROR_INVALID, "%s: not a regular file", path);
    }
    if (status.st_size == 0) {
        return true;
    }
    void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (bytes == MAP_FAILED) {
        return error_from_errno(error, "%s", path);
    }
    *file = (MappedFile){.bytes = bytes, .size = (size_t)status.st_size};
    return true;
}

bool file_map(const char *path, MappedFile *file, Error *error) {
    *file = (MappedFile){0};
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) {
        return error_from_errno(error, "%s", path);
    }
    bool mapped = map_descriptor(descriptor, path, file, error);
    close(descriptor);
    return mapped;
}

void file_unmap(MappedFile *file) {
    if (file->bytes != NULL) {
        munmap((void *)file->bytes, file->size);
    }
    *file = (MappedFile){0};
}

bool file_read(const char *path, Buffer *contents, Error *error) {
    FILE *stream = fopen(path, "rbe");
    if (stream == NULL) {
        return error_from_errno(error, "%s", path);
    }
    char piece[16384];
    size_t count = sizeof piece;
    while (count == sizeof piece && !contents->failed) {
        count = fread(piece, 1, sizeof piece, stream);
        buffer_append(contents, piece, count);
    }
    bool whole = !ferror(stream) || error_from_errno(error, "%s", path);
    (void)fclose(stream);
    return whole && buffer_check(contents, error);
}

bool file_write_all(int descriptor, const void *bytes, size_t size) {
    const char *rest = bytes;
    while (size > 0) {
        ssize_t written = write(descriptor, rest, size);
        if (written < 0 && errno != EINTR) {
            return false;
        }
        if (written > 0) {
            rest += written;
            size -= (size_t)written;
        }
    }
    return true;
}

bool file_replace(const char *path, const void *bytes, size_t size, mode_t mode, Error *error) {
    char *temporary = text_format(error, "%s.XXXXXX", path);
    if (temporary == NULL) {
        return false;
    }
    int descriptor = mkstemp(temporary);
    bool replaced = descriptor >= 0 && fchmod(descriptor, mode) == 0 &&
                    file_write_all(descriptor, bytes, size) && fsync(descriptor) == 0 &&
                    rename(temporary, path) == 0;
    if (!replaced) {
        error_from_errno(error, "cannot write %s", path);
    }
    if (descriptor >= 0) {
        close(descriptor);
        if (!replaced) {
            unlink(temporary);
        }
    }
    free(temporary);
    return replaced;
}

bool folder_create(const char *path, mode_t mode, Error *error) {
    char *partial = text_format(error, "%s/", path);
    if (partial == NULL) {
        return false;
    }
    bool created = true;
    for (char *slash = strchr(partial + 1, '/'); created && slash != NULL; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (!path_is_folder(partial) && mkdir(partial, mode) != 0 && !path_is_folder(partial)) {
            created = error_from_errno(error, "cannot create the folder %s", partial);
        }
        *slash = '/';
    }
    free(partial);
    return created;
}

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

int64_t file_modified_time(const struct stat *status) {
    return (int64_t)status->st_mtim.tv_sec * 1000000000 + status->st_mtim.tv_nsec;
}

int64_t file_changed_time(const struct stat *status) {
    return (int64_t)status->st_ctim.tv_sec * 1000000000 + status->st_ctim.tv_nsec;
}

char *path_of_program(Error *error) {
    char link[PATH_MAX] = "/proc/self/exe";
#ifdef __APPLE__
    (void)_NSGetExecutablePath(link, &(uint32_t){sizeof link});
#endif
    char *path = realpath(link, NULL);
    if (path == NULL) {
        error_write_errno(error, "cannot find Dunlin's own program");
    }
    return path;
}

bool path_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool path_is_folder(const char *path) {
    int saved = errno;
    struct stat status;
    bool is_folder = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
    errno = saved;
    return is_folder;
}

char *path_absolute(const char *path, Error *error) {
    const char *name = path_is_folder(path) ? "" : path_name(path);
    int folder_length = (int)(strlen(path) - strlen(name));
    char *folder = text_format(error, "%.*s%s", folder_length, path, folder_length > 0 ? "" : ".");
    char *real = folder != NULL ? realpath(folder, NULL) : NULL;
    char *absolute = NULL;
    if (real != NULL) {
        absolute = text_format(error, "%s%s%s", real, name[0] != '\0' ? "/" : "", name);
    } else if (folder != NULL) {
        error_write_errno(error, "%s", path);
    }
    free(real);
    free(folder);
    return absolute;
}

bool path_is_same(const char *first, const char *second) {
    struct stat one;
    struct stat other;
    return stat(first, &one) == 0 && stat(second, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

const char *path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash != NULL ? slash + 1 : path;
}
