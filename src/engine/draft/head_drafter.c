#include "engine/draft/head_drafter.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "engine/draft/choose.h"
#include "engine/draft/costs.h"
#include "engine/draft/draft_step.h"
#include "models/mtp.h"

// Where one slot's run lay in the model's last step.
typedef struct Trace {
    int first_row;
    int row_count; // 0: it had none, or the rows are gone
    int history;
} Trace;

typedef struct Guessing {
    const DraftOrder *order;
    Draft *draft;
    bool goes_on;
} Guessing;

typedef struct HeadDrafter {
    Drafter base;
    Mtp *head;
    LayerMemory memory;
    Store *pages;
    int hidden_size;
    int slot_count;
    float cost;          // of a guess, in the model's steps, going by the weights of one layer and the head
    Trace *traces;       // [slot]
    Guessing *guessings; // [run]
    int guessing_count;
    float *inputs; // [run][hidden_size]
    DraftStep rows;
} HeadDrafter;

static void forget_traces(HeadDrafter *drafter) {
    memset(drafter->traces, 0, (size_t)drafter->slot_count * sizeof(Trace));
}

static bool observe(Drafter *base, const Step *step, const int32_t *followers, Error *error) {
    HeadDrafter *drafter = (HeadDrafter *)base;
    forget_traces(drafter);
    int row = 0;
    for (const Run *run = step->runs; run < step->runs + step->run_count; run++) {
        drafter->traces[run->slot] = (Trace){row, run->row_count, run->history};
        row += run->row_count;
    }
    return mtp_follow(drafter->head, step, followers, error);
}

// A draft starts from the row that drew the sequence's last token, if the last step had it.
static bool enlist(HeadDrafter *drafter, const DraftOrder *order, Draft *draft, Error *error) {
    const Trace *trace = &drafter->traces[order->slot];
    int row = order->length - 2 - trace->history;
    if (row < 0 || row >= trace->row_count) {
        return true;
    }
    float *input = drafter->inputs + (size_t)drafter->guessing_count * (size_t)drafter->hidden_size;
    drafter->guessings[drafter->guessing_count++] = (Guessing){order, draft, true};
    return mtp_read_input(drafter->head, trace->first_row + row, input, error);
}

// Each row goes on from the row of the same number in the step before. So a draft that is over keeps its row,
// which costs next to nothing, and stays within its pages.
static bool guess(HeadDrafter *drafter, int depth, Error *error) {
    DraftStep *rows = &drafter->rows;
    draft_step_clear(rows);
    for (int index = 0; index < drafter->guessing_count; index++) {
        const DraftOrder *order = drafter->guessings[index].order;
        int32_t token =
            depth > 0 ? token_before_guess(order, drafter->guessings[index].draft) : TOKEN_EMBEDDED;
        int place = min_int(order->length - 2 + depth, order->room - 1);
        draft_step_add_run(rows, (Run){.history = place, .pages = order->pages, .slot = order->slot});
        draft_step_add_row(rows, token, order->position - 1 + depth, true);
    }
    if (depth > 0) {
        return mtp_guess_further(drafter->head, &rows->step, error);
    }
    rows->step.embeddings = drafter->inputs;
    return mtp_guess_first(drafter->head, &rows->step, error);
}

// Returns whether any draft goes on.
static bool take_guesses(HeadDrafter *drafter) {
    bool any = false;
    for (int index = 0; index < drafter->guessing_count; index++) {
        Guessing *guessing = &drafter->guessings[index];
        const DraftOrder *order = guessing->order;
        guessing->goes_on = guessing->goes_on &&
                            choose_guess(order, mtp_candidates(drafter->head, index), guessing->draft) &&
                            order->length + guessing->draft->count < order->room &&
                            next_guess_pays(order, guessing->draft, drafter->cost);
        any |= guessing->goes_on;
    }
    return any;
}

static bool propose(Drafter *base, const DraftOrder *orders, int count, Draft *drafts, Error *error) {
    HeadDrafter *drafter = (HeadDrafter *)base;
    drafter->guessing_count = 0;
    for (int index = 0; index < count; index++) {
        if (!enlist(drafter, &orders[index], &drafts[index], error)) {
            return false;
        }
    }
    forget_traces(drafter);
    bool goes_on = drafter->guessing_count > 0;
    for (int depth = 0; goes_on; depth++) {
        if (!guess(drafter, depth, error)) {
            return false;
        }
        goes_on = take_guesses(drafter);
    }
    return true;
}

static void destroy(Drafter *base) {
    HeadDrafter *drafter = (HeadDrafter *)base;
    mtp_free(drafter->head);
    free(drafter->traces);
    free(drafter->guessings);
    free(drafter->inputs);
    draft_step_free(&drafter->rows);
    free(drafter);
}

static bool make_room(HeadDrafter *drafter, StepLimits limits, Error *error) {
    size_t slots = (size_t)limits.runs;
    drafter->slot_count = limits.runs;
    drafter->traces = memory_allocate(slots, sizeof(Trace), error);
    drafter->guessings = memory_allocate(slots, sizeof(Guessing), error);
    drafter->inputs = memory_allocate(slots, (size_t)drafter->hidden_size * sizeof(float), error);
    return drafter->traces != NULL && drafter->guessings != NULL && drafter->inputs != NULL &&
           draft_step_init(&drafter->rows, limits, error);
}

Drafter *head_drafter_load(const Checkpoint *checkpoint, Model *model, Error *error) {
    HeadDrafter *drafter = memory_allocate(1, sizeof *drafter, error);
    if (drafter == NULL) {
        return NULL;
    }
    const ModelDescription *description = model_description(model);
    drafter->hidden_size = description->hidden_size;
    drafter->head = mtp_load(checkpoint, model, &drafter->pages, error);
    if (drafter->head == NULL || !make_room(drafter, model_stores(model).backend->options.limits, error)) {
        destroy(&drafter->base);
        return NULL;
    }
    double head_share = (double)description->vocabulary * description->hidden_size /
                        (double)description->parameter_count / costs_row_share(description);
    drafter->cost = (float)(1.0 / description->layer_count + head_share);
    drafter->memory = mtp_memory(drafter->head);
    drafter->base = (Drafter){
        .propose = propose,
        .observe = observe,
        .destroy = destroy,
        .memory = {&drafter->memory, 1, &drafter->pages},
        .costly = true,
    };
    return &drafter->base;
}
