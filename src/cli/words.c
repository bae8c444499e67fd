#include "cli/words.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void words_add(Words *words, const char *format, ...) {
    char **items = realloc(words->items, ((size_t)words->count + 2) * sizeof *items);
    if (items == NULL) {
        words->failed = true;
        return;
    }
    words->items = items;
    va_list arguments;
    va_start(arguments, format);
    bool added = vasprintf(&items[words->count], format, arguments) >= 0;
    va_end(arguments);
    words->count += added;
    words->failed |= !added;
    items[words->count] = NULL;
}

bool words_check(const Words *words, Error *error) {
    return !words->failed || error_out_of_memory(error);
}

void words_free(Words *words) {
    for (int index = 0; index < words->count; index++) {
        free(words->items[index]);
    }
    free(words->items);
    *words = (Words){0};
}
