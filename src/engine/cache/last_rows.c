#include "engine/cache/last_rows.h"

#include <stdlib.h>
#include <string.h>

void last_row_drop(LastRow *row) {
    free(row->values);
    *row = (LastRow){0};
}

void last_rows_free(LastRows *rows) {
    for (int index = 0; index < LAST_ROW_COUNT; index++) {
        last_row_drop(&rows->rows[index]);
    }
}

size_t last_row_size(const LastRows *rows, int length) {
    return (size_t)rows->width * sizeof(float) + (size_t)length * sizeof(int32_t);
}

const int32_t *last_row_tokens(const LastRows *rows, const LastRow *row) {
    return (const void *)(row->values + rows->width);
}

LastRow *last_rows_find(LastRows *rows, const int32_t *tokens, int length) {
    for (LastRow *row = rows->rows; row < rows->rows + LAST_ROW_COUNT; row++) {
        if (row->length == length &&
            memcmp(last_row_tokens(rows, row), tokens, (size_t)length * sizeof *tokens) == 0) {
            row->last_use = ++rows->clock;
            return row;
        }
    }
    return NULL;
}

LastRow *last_rows_take(LastRows *rows, const int32_t *tokens, int length) {
    LastRow *oldest = rows->rows;
    for (LastRow *row = rows->rows; row < rows->rows + LAST_ROW_COUNT; row++) {
        oldest = row->last_use < oldest->last_use ? row : oldest;
    }
    float *values = malloc(last_row_size(rows, length));
    if (values == NULL) {
        return NULL;
    }
    memcpy(values + rows->width, tokens, (size_t)length * sizeof *tokens);
    last_row_drop(oldest);
    *oldest = (LastRow){.values = values, .length = length, .last_use = ++rows->clock};
    return oldest;
}
