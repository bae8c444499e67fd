// A command line in the making. Like a Buffer, it remembers that memory ran out, for one check at the end.
#pragma once

#include "base/error.h"

// A zeroed list is empty.
typedef struct Words {
    char **items; // owned, as each is; ends with NULL, as exec wants
    int count;
    bool failed;
} Words;

void words_add(Words *words, const char *format, ...) PRINTF_LIKE(2);
bool words_check(const Words *words, Error *error);
void words_free(Words *words);
