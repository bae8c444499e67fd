// The settings of a DFlash draft, in one form whatever the file.
#pragma once

#include "models/config.h"

enum {
    DRAFT_MOST_LAYERS = 16,
    DFLASH_MOST_TAPS = 16,
    DFLASH_MOST_RANK = 1024,
    DFLASH_CONVOLUTION_TAPS = 2,
};

typedef struct DFlashConfig {
    Config shape;                   // as of a Qwen3 model with the target's vocabulary
    int windows[DRAFT_MOST_LAYERS]; // 0: the layer sees the whole context
    RunMask masks[DRAFT_MOST_LAYERS];

    int tap_count;
    int taps[DFLASH_MOST_TAPS]; // the target's layers whose outputs make the context, in that order
    int block_size;
    int32_t mask_token;
    float embedding_scale;
    float logit_scale;
    float logit_cap; // 0: none

    // All 0 in DFlash 1.
    int group_size; // channels that share an adjustment of the convolutions
    int selector_rank;
    int selector_candidates;
} DFlashConfig;

// Whether the file calls itself a DFlash draft.
bool dflash_is_in(const Checkpoint *checkpoint);

// Fails too if the draft was not made for a model of the target's shape.
bool dflash_configure(const Checkpoint *checkpoint, const ModelDescription *target, DFlashConfig *config,
                      Error *error);
