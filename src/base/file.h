// Files and folders. Every error names its path.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

// A whole file, mapped read-only.
typedef struct MappedFile {
    const uint8_t *bytes; // owned; NULL for an empty file
    size_t size;
} MappedFile;

bool file_map(const char *path, MappedFile *file, Error *error);
void file_unmap(MappedFile *file);

// Appends the whole file to `contents`.
bool file_read(const char *path, Buffer *contents, Error *error);

// Carries on after short and interrupted writes. On failure errno has the cause.
bool file_write_all(int descriptor, const void *bytes, size_t size);

// Writes a file beside `path` and renames it, so that a reader sees the old contents or all of the new.
bool file_replace(const char *path, const void *bytes, size_t size, mode_t mode, Error *error);

// Makes `path` and any missing parents.
bool folder_create(const char *path, mode_t mode, Error *error);

// In nanoseconds since 1970: when the contents were last written, and when anything about the file changed.
int64_t file_modified_time(const struct stat *status);
int64_t file_changed_time(const struct stat *status);

// The running program's own file. The caller frees the result.
char *path_of_program(Error *error);

bool path_exists(const char *path);
bool path_is_folder(const char *path);

// The same file from any working folder, which the caller frees. A file's own name stays, even if it is a
// link: other files may be found by it.
char *path_absolute(const char *path, Error *error);

// Whether both exist and are one file or folder.
bool path_is_same(const char *first, const char *second);

// The part after the last slash, borrowed from `path`.
const char *path_name(const char *path);
