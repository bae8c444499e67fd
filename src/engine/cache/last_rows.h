// The hidden state of the last token of recent prompts. When one comes again, the model's head alone draws
// its first token, before any page or state has been restored.
#pragma once

#include <stddef.h>

#include "base/error.h"
#include "engine/cache/tree.h"

enum {
    LAST_ROW_COUNT = 16
};

typedef struct LastRow {
    float *values; // owned: the row, then the prompt's tokens; NULL if there is none
    int length;    // of the prompt
    uint64_t last_use;
    DiskCopy copy;
    int64_t stamp;
} LastRow;

// Zeroed but for its width, it is empty.
typedef struct LastRows {
    int width;
    LastRow rows[LAST_ROW_COUNT];
    uint64_t clock;
} LastRows;

void last_rows_free(LastRows *rows);

// The bytes of `values` for a prompt of this length.
size_t last_row_size(const LastRows *rows, int length);

const int32_t *last_row_tokens(const LastRows *rows, const LastRow *row);

// The row of exactly this prompt, or NULL.
LastRow *last_rows_find(LastRows *rows, const int32_t *tokens, int length);

// Replaces the row that was used longest ago by one of this prompt, for the caller to fill or else drop. NULL
// if memory runs out.
LastRow *last_rows_take(LastRows *rows, const int32_t *tokens, int length);
void last_row_drop(LastRow *row);
