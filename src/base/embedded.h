// Files that the build has placed in the program, by cmake/embed.cmake.
#pragma once

#include <stddef.h>

// A list of these ends with one that has no name.
typedef struct EmbeddedFile {
    const char *name; // without its folder
    const char *text; // followed by a NUL
    size_t size;
} EmbeddedFile;
