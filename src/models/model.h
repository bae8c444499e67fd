// A language model: described from a checkpoint, loaded onto a back end, and run one step at a time.
//
// The model holds weights and the stores that its layers remember in, and knows nothing of sequences: which
// page and which slot is whose is the caller's business, and arrives with each step.
#pragma once

#include <stddef.h>

#include "models/stores.h"
#include "models/streaming.h"

typedef struct Checkpoint Checkpoint;
typedef struct Model Model;

// A plain value that owns nothing.
typedef struct ModelDescription {
    const char *family; // static: as `model_type` has it, such as "qwen3_5"
    int vocabulary;     // logits to a row; the tokenizer may know fewer tokens
    int hidden_size;    // floats to an embedding
    int trained_context;
    bool stretches; // its positions are not scaled yet, so model_stretch can take it beyond that context
    size_t parameter_count; // of the tensors that loading takes: no vision tower, a tied embedding once
    size_t weight_size;     // the bytes of those tensors, as the checkpoint holds them
    ExpertShape experts;    // of each layer; none in a dense model
    size_t expert_size;     // the part of weight_size that is routed experts
    size_t table_size;      // of a table that stays on disk, and is no part of weight_size
    int layer_count;
    LayerMemory layers[MODEL_MAX_LAYERS];
} ModelDescription;

// Checks the configuration and the shape of every tensor, and reads no weights. Errors name the file.
bool model_describe(const Checkpoint *checkpoint, ModelDescription *description, Error *error);

// Puts the weights and one step's activations on the back end, which must outlive the model. The checkpoint
// may be closed afterwards, unless the model has a table or its experts stream. The caller owns the result.
Model *model_load(const Checkpoint *checkpoint, Backend *backend, Error *error);
Model *model_load_streaming(const Checkpoint *checkpoint, Backend *backend, StreamingOptions options,
                            Error *error);
const Streaming *model_streaming(const Model *model);

// The same without the head, for a model that embeds. Its steps have no outputs, and leave each row's last
// hidden state, after the final norm, in model_hidden. Without a back end this only checks and describes.
Model *model_load_body(const Checkpoint *checkpoint, Backend *backend, Error *error);
const Rows *model_hidden(const Model *model);

// What the model made on the back end stays there until that is closed. Takes NULL.
void model_free(Model *model);

// Borrowed for the model's life.
const ModelDescription *model_description(const Model *model);

// Lets a model that stretches reach `factor` times its trained context, by YaRN. That changes every reply,
// the short ones too. Call it at most once, right after loading.
bool model_stretch(Model *model, int factor, Error *error);

// Makes every layer's store. Call it once, before the first step. Both counts are at least 1.
bool model_create_stores(Model *model, int page_count, int slot_count, Error *error);

// Borrowed for the model's life.
StoreSet model_stores(Model *model);

// Runs a step within the back end's limits, and waits for it. If the step has samplings, `tokens` gets one
// token for each output; if not, it may be NULL. A token outside the vocabulary is an error.
bool model_step(Model *model, const Step *step, int32_t *tokens, Error *error);

// A row of the last step as it entered the head: `hidden_size` floats.
bool model_read_hidden(Model *model, int row, float *values, Error *error);

// Like model_step, but only the head runs. Each row brings as its embedding what model_read_hidden once gave.
bool model_draw(Model *model, const Step *step, int32_t *tokens, Error *error);

// Brings a slot's recurrent state up to date without a step, so that it can be saved. Of the run, only
// `history`, `pages`, `slot` and `replayed` count.
bool model_replay(Model *model, Run run, Error *error);

// The logits of the last step's outputs `first` to `first + count - 1`, as count x vocabulary floats.
bool model_read_logits(Model *model, int first, int count, float *logits, Error *error);
