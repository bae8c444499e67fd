// Flash Next's table of n-grams. Each token hashes with the one and the two before it to some rows of a table
// that stays on disk. Those rows together are imprinted on the residual streams.
#pragma once

#include "models/blocks.h"

typedef struct NgramConfig {
    int layer;    // before which the table is read; -1 if there is none
    int heads;    // each token takes a row for each
    int row_size; // of the table
    int end_token;
    int picture_token; // stands for a row that brings its embedding
} NgramConfig;

typedef struct Ngrams {
    NgramConfig config;
    DiskTable table;
    NgramHash hash;
    const Matrix *key;
    const Matrix *value;
    Norm key_norm;
    Norm stream_norm;
    Norm convolution_norm;
    const Vector *taps;
    Rows *entries;
    int64_t *numbers; // owned: [row of the step][head]
    float *fetched;   // owned: [row of the step][entries' width]
} Ngrams;

// Also notes in `config` what the layer remembers.
NgramConfig ngrams_configure(Settings *settings, Config *config);

// Of the loader's layer. The caller frees the result, even after a failure.
Ngrams ngrams_load(Loader *loader, NgramConfig config);
void ngrams_free(Ngrams *ngrams);

// Finds the rows of the step that was begun, and has the disk start on them.
void ngrams_look_up(const Ngrams *ngrams, const Stream *stream);

// Waits for those rows. `keys` and `value` are scratch: as wide as the streams, and as one of them.
void ngrams_imprint(const Ngrams *ngrams, const Stream *stream, Rows *streams, Rows *keys, Rows *value);
