#include "engine/draft/block_drafter.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "engine/draft/choose.h"
#include "engine/draft/draft_step.h"
#include "models/dflash.h"

typedef struct BlockDrafter {
    Drafter base;
    DFlash *dflash;
    DraftDescription description;
    Store *stores[DRAFT_MOST_LAYERS];
    int most_rows; // of a step
    DraftStep blocks;
} BlockDrafter;

// A block is cut short where the step, the pages or the reply have no room for it.
static int guess_count(const BlockDrafter *drafter, const DraftOrder *order, int order_count) {
    int most = min_int(dflash_most_guesses(drafter->dflash), drafter->most_rows / order_count - 1);
    return max_int(min_int(most, min_int(order->most, order->room - order->length)), 0);
}

static void add_block(BlockDrafter *drafter, const DraftOrder *order, int guesses) {
    Run run = {.history = order->length - 1, .pages = order->pages, .slot = order->slot};
    draft_step_add_run(&drafter->blocks, run);
    draft_step_add_row(&drafter->blocks, order->tokens[order->length - 1], order->position, false);
    for (int row = 1; row <= guesses; row++) {
        draft_step_add_row(&drafter->blocks, dflash_mask_token(drafter->dflash), order->position + row, true);
    }
}

static void walk(const BlockDrafter *drafter, const DraftOrder *order, int output, int guesses,
                 Draft *draft) {
    for (int end = output + guesses; output < end; output++) {
        Candidates candidates = dflash_candidates(drafter->dflash, output, token_before_guess(order, draft));
        if (!choose_guess(order, candidates, draft)) {
            return;
        }
    }
}

static bool propose(Drafter *base, const DraftOrder *orders, int count, Draft *drafts, Error *error) {
    BlockDrafter *drafter = (BlockDrafter *)base;
    DraftStep *blocks = &drafter->blocks;
    draft_step_clear(blocks);
    for (int index = 0; index < count; index++) {
        int guesses = guess_count(drafter, &orders[index], count);
        if (guesses > 0) {
            add_block(drafter, &orders[index], guesses);
        }
    }
    if (blocks->step.run_count > 0 && !dflash_step(drafter->dflash, &blocks->step, blocks->runs, error)) {
        return false;
    }
    for (int index = 0, output = 0; index < count; index++) {
        int guesses = guess_count(drafter, &orders[index], count);
        walk(drafter, &orders[index], output, guesses, &drafts[index]);
        output += guesses;
    }
    return true;
}

static void destroy(Drafter *base) {
    BlockDrafter *drafter = (BlockDrafter *)base;
    dflash_free(drafter->dflash);
    draft_step_free(&drafter->blocks);
    free(drafter);
}

Drafter *block_drafter_load(const Checkpoint *checkpoint, Model *model, Error *error) {
    BlockDrafter *drafter = memory_allocate(1, sizeof *drafter, error);
    if (drafter == NULL) {
        return NULL;
    }
    StepLimits limits = model_stores(model).backend->options.limits;
    if (dflash_describe(checkpoint, model_description(model), &drafter->description, error) &&
        draft_step_init(&drafter->blocks, limits, error)) {
        drafter->dflash = dflash_load(checkpoint, model, drafter->stores, error);
    }
    if (drafter->dflash == NULL) {
        destroy(&drafter->base);
        return NULL;
    }
    drafter->most_rows = min_int(min_int(limits.generated_rows, limits.outputs), limits.rows);
    drafter->base = (Drafter){
        .propose = propose,
        .destroy = destroy,
        .memory = {drafter->description.layers, drafter->description.layer_count, drafter->stores},
        .costly = true,
    };
    return &drafter->base;
}
