// The end of a draft's step: the model's head, and then only each output's best few tokens, so that no row of
// logits has to leave the device.
#pragma once

#include "models/loader.h"

enum {
    USUAL_CANDIDATES = 16
};

// The tokens that may come at one place.
typedef struct Candidates {
    int count;
    int32_t tokens[MOST_RANKED];
    float scores[MOST_RANKED]; // logits
} Candidates;

typedef struct Ranker {
    Backend *backend;
    const Matrix *head;
    Rows *logits;
    Rows *best;
    float *read; // owned: `best`, on the host
} Ranker;

// The caller frees the result whether or not the loader fails.
Ranker ranker_load(Loader *loader, const Matrix *head, Rows *logits, int candidate_count);
void ranker_free(Ranker *ranker);

// Within a step.
void ranker_run(const Ranker *ranker, const Rows *hidden, Norm norm);

// After it, for its `output_count` outputs.
bool ranker_read(Ranker *ranker, int output_count, Error *error);

// Best first. A token whose logit is not a number is left out.
Candidates ranker_candidates(const Ranker *ranker, int output);
