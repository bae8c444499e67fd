// A reranker's head, from one hidden state to one number. It is small, and runs on the host.
//
//     BERT   weights . tanh(pooler x + pooler_bias) + bias
//     Qwen3  weights . x, the logit of "yes" less that of "no"
#pragma once

#include "text/tokenizer.h"
#include "weights/checkpoint.h"

// Every pointer is owned.
typedef struct Scorer {
    int size;
    float *pooler; // size x size, or NULL
    float *pooler_bias;
    float *weights;
    float bias;
} Scorer;

// Each fills a zeroed scorer, which the caller frees after a failure too.
bool scorer_load_bert(Scorer *scorer, const Checkpoint *checkpoint, int size, Error *error);
bool scorer_load_qwen3(Scorer *scorer, const Checkpoint *checkpoint, const Tokenizer *tokenizer, int size,
                       Error *error);
void scorer_free(Scorer *scorer);

float scorer_run(const Scorer *scorer, const float *state);
