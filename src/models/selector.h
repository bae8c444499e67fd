// DFlash 2's selector. A block's rows are computed at once, so each knows nothing of the token that is chosen
// before it. The selector adds to each candidate's logit how well it follows that token:
//
//     score(v) = logit(v) + sum over r of predecessors[before][r] * (projection * hidden)[r] *
//     successors[v][r]
//
// A place reads only a few rows of the two codebooks, and has to wait for the place before. So they stay on
// the host.
#pragma once

#include "models/ranker.h"

// Owns the codebooks' data, and `read`.
typedef struct Selector {
    Backend *backend;
    const Matrix *projection;
    Rows *projected;
    float *read; // `projected`, on the host
    Weights predecessors;
    Weights successors;
} Selector;

// `rank` is at most DFLASH_MOST_RANK. The caller frees the result whether or not the loader fails.
Selector selector_load(Loader *loader, int rank);
void selector_free(Selector *selector);

// Within a step.
void selector_run(const Selector *selector, const Rows *hidden, Norm norm);

// After it, for its `output_count` outputs.
bool selector_read(Selector *selector, int output_count, Error *error);

void selector_score(const Selector *selector, int output, int32_t before, Candidates *candidates);
