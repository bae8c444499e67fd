// Which weights guess beside lookup, and how they come onto the model's back end.
#pragma once

#include "engine/engine.h"
#include "models/model.h"

typedef enum DraftKind {
    DRAFT_NONE,
    DRAFT_SMALL_MODEL,
    DRAFT_DFLASH,
    DRAFT_MTP,
} DraftKind;

// Zeroed, there is none.
typedef struct DraftSource {
    DraftKind kind;
    Checkpoint *checkpoint; // owned; NULL if the weights are among the model's
    size_t weight_size;
    Drafter *drafter; // owned; NULL until it is loaded
} DraftSource;

// The model that is guessed for. All is borrowed.
typedef struct DraftTarget {
    const Checkpoint *checkpoint;
    const ModelDescription *description;
    const Tokenizer *tokenizer;
} DraftTarget;

// Finds what the options ask for, and checks that it suits the target. It reads no weights. The caller closes
// the zeroed `source` whether or not this succeeds.
bool draft_source_open(DraftSource *source, const DraftTarget *target, const EngineOptions *options,
                       Error *error);

// Once the target has been quantized with the same options.
bool draft_source_quantize(DraftSource *source, const DraftTarget *target, CheckpointOptions options,
                           Error *error);

// Roughly what loading will take of the back end.
size_t draft_source_size(const DraftSource *source, const DraftTarget *target, const Backend *backend);

// A small model brings memory of its own for `slot_count` sequences.
bool draft_source_load(DraftSource *source, const DraftTarget *target, Model *model, int slot_count,
                       Error *error);

// Leaves it zeroed. The model must take no more steps if the drafter was loaded.
void draft_source_close(DraftSource *source);

// For people: "DFlash draft".
const char *draft_kind_name(DraftKind kind);
