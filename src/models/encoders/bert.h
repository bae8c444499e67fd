// BERT. With a text's tokens, their places and their segments (0, or 1 in the second of a pair):
//
//     x = norm(words[token] + places[place] + segments[segment])
//     x = norm(x + attention(x))       in each layer
//     x = norm(x + feed_forward(x))
#pragma once

#include "models/encoders/blocks.h"

// Owns nothing: the tables are the checkpoint's, and the rest is the back end's.
typedef struct Bert {
    Weights words;
    Weights places;
    Weights segments;
    LayerNorm embedding_norm;
    EncoderStream stream;
    int layer_count;
    EncoderLayer layers[MODEL_MAX_LAYERS];
} Bert;

// Without a back end this only checks the settings and the tensors.
bool bert_load(Bert *bert, const Checkpoint *checkpoint, Backend *backend, Error *error);

// The embedding that a token's row brings to a step. Both arrays have `hidden_size` floats.
void bert_embed(const Bert *bert, int32_t token, int place, int segment, float *embedding, float *scratch);

// Leaves the result in the stream's hidden rows.
bool bert_step(const Bert *bert, const Step *step, Error *error);
