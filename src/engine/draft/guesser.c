#include "engine/draft/guesser.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "engine/draft/lookup.h"

// With a first guess as likely as this, no dearer drafter is asked.
static const float SURE_ENOUGH = 0.7F;

// A costly drafter is asked while it is in credit with the reply. It earns the tokens that it gains, and pays
// for its time and its rows, all counted in plain steps. An allowance brings it back for another try.
static const double MOST_CREDIT = 3;
static const double ALLOWANCE = 0.02;
static const double LARGEST_CHARGE = 2; // catching up on many tokens says nothing of how well it guesses

// One drafter's standing with one reply.
typedef struct Standing {
    Draft draft; // its last
    Odds odds;
    double credit;
} Standing;

// What is known of the sequence in one slot.
struct Lane {
    RequestId id;
    int length; // at which the drafts were made
    int chosen; // the drafter whose guesses were offered
    Standing standings[MOST_DRAFTERS];
};

bool guesser_init(Guesser *guesser, const Runtime *runtime, const DraftOptions *options, Error *error) {
    guesser->lookup = lookup_drafter();
    if (options->lookup) {
        guesser->drafters[guesser->drafter_count++] = &guesser->lookup;
    }
    if (runtime->drafter != NULL) {
        guesser->drafters[guesser->drafter_count++] = runtime->drafter;
    }
    guesser->checks_all = options->checks_all;
    guesser->limits = runtime->backend->options.limits;
    guesser->costs = costs_start();
    size_t slots = (size_t)runtime->plan.slot_count;
    guesser->lanes = memory_allocate(slots, sizeof(Lane), error);
    guesser->sequences = memory_allocate(slots, sizeof(Sequence *), error);
    guesser->offers = memory_allocate(slots, sizeof(Offer), error);
    guesser->orders = memory_allocate(slots, sizeof(DraftOrder), error);
    guesser->drafts = memory_allocate(slots, sizeof(Draft), error);
    return guesser->lanes != NULL && guesser->sequences != NULL && guesser->offers != NULL &&
           guesser->orders != NULL && guesser->drafts != NULL;
}

void guesser_free(Guesser *guesser) {
    free(guesser->lanes);
    free(guesser->sequences);
    free(guesser->offers);
    free(guesser->orders);
    free(guesser->drafts);
}

// Judges a sequence's last drafts by the tokens that have come since.
static void review(Guesser *guesser, const Sequence *sequence) {
    Lane *lane = &guesser->lanes[sequence->slot];
    if (lane->id != sequence->id) {
        *lane = (Lane){.id = sequence->id, .length = sequence->length};
        for (int number = 0; number < MOST_DRAFTERS; number++) {
            lane->standings[number].credit = MOST_CREDIT;
        }
    }
    int drawn = sequence->length - lane->length;
    lane->standings[lane->chosen].credit += max_int(drawn - 1, 0);
    for (int number = 0; number < guesser->drafter_count; number++) {
        Standing *standing = &lane->standings[number];
        odds_record(&standing->odds, &standing->draft, sequence->tokens + lane->length, drawn);
        standing->draft.count = 0;
        standing->credit = fmin(standing->credit + ALLOWANCE, MOST_CREDIT);
    }
    lane->length = sequence->length;
}

// ---- Asking ----

static Offer make_offer(const Standing *standing) {
    Offer offer = {.count = standing->draft.count};
    float chance = 1;
    for (int index = 0; index < offer.count; index++) {
        chance *= odds_correct(&standing->odds, standing->draft.chances[index]);
        offer.chances[index] = chance;
    }
    return offer;
}

static float expected_tokens(const Offer *offer) {
    float tokens = 0;
    for (int index = 0; index < offer->count; index++) {
        tokens += offer->chances[index];
    }
    return tokens;
}

// In plain steps: what a row adds to one, over the first few.
static double row_price(const Guesser *guesser, int plain_rows) {
    const StepCosts *costs = &guesser->costs;
    return (costs_of(costs, plain_rows + 4) / costs_of(costs, plain_rows) - 1) / 4 * plain_rows;
}

// Every row of a check brings its own list of changed logits, and the step has room for only so many.
static int guess_room(const Guesser *guesser, const Sequence *sequence, int running_count) {
    int rows = guesser->limits.changes / running_count / (sequence->penalties.change_count + TAPE_ROWS);
    return min_int(sequence_guess_room(sequence), rows - 1);
}

static int write_orders(Guesser *guesser, int number, int count, int running_count) {
    int order_count = 0;
    for (int index = 0; index < count; index++) {
        const Sequence *sequence = guesser->sequences[index];
        const Offer *offer = &guesser->offers[index];
        bool rests = guesser->drafters[number]->costly && !guesser->checks_all &&
                     guesser->lanes[sequence->slot].standings[number].credit <= 0;
        if (rests || (offer->count > 0 && offer->chances[0] >= SURE_ENOUGH)) {
            continue;
        }
        guesser->drafts[order_count].count = 0;
        guesser->orders[order_count++] = (DraftOrder){
            .id = sequence->id,
            .slot = sequence->slot,
            .tokens = sequence->tokens,
            .length = sequence->length,
            .pages = sequence->trail.pages,
            .room = min_int(sequence->trail.count * PAGE_TOKENS, guesser->limits.context),
            .request = &sequence->request,
            .most = guess_room(guesser, sequence, running_count),
            .least_chance = guesser->checks_all ? 0 : (float)row_price(guesser, running_count),
        };
    }
    return order_count;
}

// Each sequence keeps the better of its offer so far and this drafter's.
static bool ask(Guesser *guesser, int number, int count, int running_count, Error *error) {
    Drafter *drafter = guesser->drafters[number];
    int order_count = write_orders(guesser, number, count, running_count);
    double start = clock_seconds();
    if (order_count > 0 && !drafter->propose(drafter, guesser->orders, order_count, guesser->drafts, error)) {
        return false;
    }
    double step_seconds = guesser->costs.row_seconds * costs_of(&guesser->costs, running_count);
    double steps = step_seconds > 0 ? (clock_seconds() - start) / step_seconds : 0;
    for (int index = 0, order = 0; index < count && order < order_count; index++) {
        int slot = guesser->sequences[index]->slot;
        if (slot != guesser->orders[order].slot) {
            continue;
        }
        Standing *standing = &guesser->lanes[slot].standings[number];
        standing->draft = guesser->drafts[order++];
        standing->credit -= fmin(steps * running_count / order_count, LARGEST_CHARGE);
        Offer offer = make_offer(standing);
        if (expected_tokens(&offer) > expected_tokens(&guesser->offers[index])) {
            guesser->offers[index] = offer;
            guesser->lanes[slot].chosen = number;
        }
    }
    return true;
}

// ---- Planning ----

static void hand_over(Guesser *guesser, int count, int running_count) {
    const StepLimits *limits = &guesser->limits;
    int rows = min_int(min_int(limits->generated_rows, limits->outputs), limits->rows);
    int spare_rows = min_int(rows, COSTS_MOST_ROWS) - running_count;
    const StepCosts for_nothing = {0};
    widths_choose(guesser->offers, count, guesser->checks_all ? &for_nothing : &guesser->costs, running_count,
                  spare_rows);
    for (int index = 0; index < count; index++) {
        Sequence *sequence = guesser->sequences[index];
        Lane *lane = &guesser->lanes[sequence->slot];
        Standing *standing = &lane->standings[lane->chosen];
        sequence->guess_count = guesser->offers[index].width;
        memcpy(sequence->tokens + sequence->length, standing->draft.tokens,
               (size_t)sequence->guess_count * sizeof(int32_t));
        standing->credit -= sequence->guess_count * row_price(guesser, running_count);
    }
}

bool guesser_plan(Guesser *guesser, const SequenceQueue *running, Error *error) {
    int running_count = 0;
    Sequence *sequence = NULL;
    TAILQ_FOREACH (sequence, running, queue) {
        sequence->guess_count = 0;
        running_count++;
    }
    if (guesser->drafter_count == 0 || running_count == 0) {
        return true;
    }
    int count = 0;
    TAILQ_FOREACH (sequence, running, queue) {
        if (guess_room(guesser, sequence, running_count) > 0) {
            review(guesser, sequence);
            guesser->offers[count] = (Offer){0};
            guesser->sequences[count++] = sequence;
        }
    }
    for (int number = 0; number < guesser->drafter_count; number++) {
        if (!ask(guesser, number, count, running_count, error)) {
            return false;
        }
    }
    hand_over(guesser, count, running_count);
    return true;
}

bool guesser_observe(Guesser *guesser, const Step *step, double seconds, Error *error) {
    if (step->runs[step->run_count - 1].kind == RUN_GENERATED && step->output_count == step->row_count) {
        costs_record(&guesser->costs, step->run_count, step->row_count, seconds);
    } else {
        costs_interrupt(&guesser->costs);
    }
    for (int number = 0; number < guesser->drafter_count; number++) {
        Drafter *drafter = guesser->drafters[number];
        if (drafter->observe != NULL && !drafter->observe(drafter, step, error)) {
            return false;
        }
    }
    return true;
}
