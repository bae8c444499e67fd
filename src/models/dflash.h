// A DFlash draft: a few layers that guess a whole block of tokens in one pass. They read the last token and a
// row of masks, attend to the target's own hidden states, and borrow its embedding and its head.
//
// The context needs no step of its own. The draft rides on each step of the target, and writes keys and
// values for all of its rows. Those of rejected guesses are hidden by the history, as the target's are.
#pragma once

#include "models/dflash_config.h"
#include "models/ranker.h"

typedef struct DFlash DFlash;

// A plain value that owns nothing.
typedef struct DraftDescription {
    size_t weight_size;
    int layer_count;
    LayerMemory layers[DRAFT_MOST_LAYERS];
} DraftDescription;

// Checks the settings and the shape of every tensor, and reads no weights. Errors name the file.
bool dflash_describe(const Checkpoint *checkpoint, const ModelDescription *target,
                     DraftDescription *description, Error *error);

// Loads the draft onto the target's back end, to ride on its steps from now on. `stores` gets the
// description's layers before the first, and is borrowed. The checkpoint may be closed afterwards. The caller
// owns the result.
DFlash *dflash_load(const Checkpoint *checkpoint, Model *target, Store *const *stores, Error *error);

// Takes NULL.
void dflash_free(DFlash *draft);

// Of the rows that follow a block's first.
int32_t dflash_mask_token(const DFlash *draft);
int dflash_most_guesses(const DFlash *draft);

// Each run of `blocks` is one block, and each masked row an output. `runs` is the step's own array: the draft
// sets their masks. It writes keys and values from the runs' history on.
bool dflash_step(DFlash *draft, const Step *blocks, Run *runs, Error *error);

// For an output of the last step, given the token that was chosen for the row before it.
Candidates dflash_candidates(const DFlash *draft, int output, int32_t before);
