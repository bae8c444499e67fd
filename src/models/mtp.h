// A hybrid's own head for multi-token prediction: one more attending layer. From a place's last hidden state
// and the token that follows it, it predicts the token after that. Its own output then stands in for the next
// hidden state, so it can go on.
//
// Its keys and values live in pages, at the place of the hidden state.
#pragma once

#include "models/ranker.h"

typedef struct Mtp Mtp;

// The bytes of the head's tensors in a checkpoint, or 0 if that has none for this model.
size_t mtp_size(const Checkpoint *checkpoint, const ModelDescription *model);

// Whether it is a GGUF file of such a head, without the model's layers.
bool mtp_is_alone(const Checkpoint *checkpoint, const ModelDescription *model);

// Loads the head onto the model's back end. `*pages` gets a store for mtp_memory before the first step, and
// is borrowed. The checkpoint may be closed afterwards. The caller owns the result. Errors name the file.
Mtp *mtp_load(const Checkpoint *checkpoint, const Model *model, Store *const *pages, Error *error);

// Takes NULL.
void mtp_free(Mtp *head);

LayerMemory mtp_memory(const Mtp *head);

// Straight after the model's `step`: remembers its rows. `followers` are the tokens that come after each.
bool mtp_follow(Mtp *head, const Step *step, const int32_t *followers, Error *error);

// After mtp_follow: one row's input to the layer, as hidden_size floats.
bool mtp_read_input(const Mtp *head, int row, float *values, Error *error);

// In both, each run is one row and an output. The first guess brings such an input as its embedding, at that
// row's place, and writes nothing. Each further guess brings the last one's token, with the runs in the same
// order.
bool mtp_guess_first(Mtp *head, const Step *step, Error *error);
bool mtp_guess_further(Mtp *head, const Step *step, Error *error);

Candidates mtp_candidates(const Mtp *head, int output);
