#include "engine/draft/source.h"

#include "engine/draft/block_drafter.h"
#include "engine/draft/head_drafter.h"
#include "engine/draft/small_model.h"
#include "engine/runtime.h"
#include "models/dflash.h"
#include "models/mtp.h"

enum {
    HIDDEN_SIZES_OF_SCRATCH = 16 // a draft's activations for one row come to about so many hidden states
};

static const Checkpoint *weights_of(const DraftSource *source, const DraftTarget *target) {
    return source->checkpoint != NULL ? source->checkpoint : target->checkpoint;
}

static bool check(DraftSource *source, const DraftTarget *target, Error *error) {
    const Checkpoint *checkpoint = weights_of(source, target);
    DraftDescription description = {0};
    switch (source->kind) {
    case DRAFT_NONE:
        return true;
    case DRAFT_SMALL_MODEL:
        source->weight_size = checkpoint_size(checkpoint);
        return small_model_check(checkpoint, target->tokenizer, error);
    case DRAFT_DFLASH:
        if (!dflash_describe(checkpoint, target->description, &description, error)) {
            return false;
        }
        source->weight_size = description.weight_size;
        return true;
    case DRAFT_MTP:
        source->weight_size = mtp_size(checkpoint, target->description);
        return source->weight_size > 0 ||
               error_set(error, ERROR_INVALID, "%s: it has no MTP head", checkpoint_path(checkpoint));
    }
    return true;
}

static bool open_named(DraftSource *source, const DraftTarget *target, const char *path, Error *error) {
    source->checkpoint = checkpoint_open(path, NULL, error);
    if (source->checkpoint == NULL) {
        return false;
    }
    source->kind = DRAFT_SMALL_MODEL;
    if (dflash_is_in(source->checkpoint)) {
        source->kind = DRAFT_DFLASH;
    } else if (mtp_is_alone(source->checkpoint, target->description)) {
        source->kind = DRAFT_MTP;
    }
    return check(source, target, error);
}

bool draft_source_open(DraftSource *source, const DraftTarget *target, const EngineOptions *options,
                       Error *error) {
    const DraftOptions *wish = &options->draft;
    if (wish->model != NULL) {
        bool opened = open_named(source, target, wish->model, error);
        if (opened || !wish->optional) {
            return opened;
        }
        logger_printf(&options->logger, "going on without the draft: %s", error->message);
        draft_source_close(source);
    }
    if (wish->mtp && (!wish->optional || mtp_size(target->checkpoint, target->description) > 0)) {
        source->kind = DRAFT_MTP;
    }
    return check(source, target, error);
}

// A DFlash draft at 4 bits is right about as often as at 16, and is read in every cycle.
bool draft_source_quantize(DraftSource *source, const DraftTarget *target, CheckpointOptions options,
                           Error *error) {
    if (source->kind == DRAFT_DFLASH && options.quant == QUANT_AUTO) {
        options.quant = QUANT_Q4;
    }
    return (source->checkpoint == NULL || checkpoint_quantize(source->checkpoint, &options, error)) &&
           check(source, target, error);
}

size_t draft_source_size(const DraftSource *source, const DraftTarget *target, const Backend *backend) {
    size_t row_size = (size_t)target->description->hidden_size * HIDDEN_SIZES_OF_SCRATCH * sizeof(float);
    return source->kind == DRAFT_NONE ? 0
                                      : source->weight_size + (size_t)backend->options.limits.rows * row_size;
}

bool draft_source_load(DraftSource *source, const DraftTarget *target, Model *model, int slot_count,
                       Error *error) {
    const Checkpoint *checkpoint = weights_of(source, target);
    switch (source->kind) {
    case DRAFT_NONE:
        return true;
    case DRAFT_SMALL_MODEL:
        source->drafter =
            small_model_load(checkpoint, model_stores(model).backend, target->description, slot_count, error);
        break;
    case DRAFT_DFLASH:
        source->drafter = block_drafter_load(checkpoint, model, error);
        break;
    case DRAFT_MTP:
        source->drafter = head_drafter_load(checkpoint, model, error);
        break;
    }
    return source->drafter != NULL;
}

void draft_source_close(DraftSource *source) {
    if (source->drafter != NULL) {
        source->drafter->destroy(source->drafter);
    }
    checkpoint_close(source->checkpoint);
    *source = (DraftSource){0};
}

const char *draft_kind_name(DraftKind kind) {
    static const char *const NAMES[] = {
        [DRAFT_NONE] = "none",
        [DRAFT_SMALL_MODEL] = "small model",
        [DRAFT_DFLASH] = "DFlash draft",
        [DRAFT_MTP] = "MTP head",
    };
    return NAMES[kind];
}
