// The fortified _longjmp would take a jump to another stack for a fault.
#undef _FORTIFY_SOURCE
#define _XOPEN_SOURCE 700 // NOLINT(bugprone-reserved-identifier): macOS has ucontext only so

#include "lockstep/fibers.h"

#include "base/random.h"
#include "lockstep/strand.h"

enum {
    STACK_SIZE = (64 << 10) + 192, // the odd size spreads the stacks over the cache
    WARP_LIMIT = FIBER_LIMIT / FIBER_LANES,
};

typedef enum FiberState {
    FIBER_READY,
    FIBER_AT_EXCHANGE,
    FIBER_AT_BARRIER,
    FIBER_ENDED,
} FiberState;

typedef struct Fiber {
    Strand strand;
    FiberState state;
} Fiber;

static struct {
    Fiber fibers[FIBER_LIMIT];
    Strand scheduler;
    int queue[FIBER_LANES]; // the threads of the warp that have yet to run in this round, the next one last
    int queued;
    FiberBody *body;
    void *context;
    const char *failure;
    Random random;
} group;

FiberTurn fiber_turn;

static _Alignas(64) char stacks[FIBER_LIMIT][STACK_SIZE];

static Strand *take_next(void) {
    if (group.queued == 0) {
        return &group.scheduler;
    }
    fiber_turn.thread = group.queue[--group.queued];
    return &group.fibers[fiber_turn.thread].strand;
}

static void pause_as(FiberState state) {
    Fiber *fiber = &group.fibers[fiber_turn.thread];
    fiber->state = state;
    strand_switch(&fiber->strand, take_next());
}

static void live(void) {
    for (;;) {
        group.body(group.context, fiber_turn.thread);
        pause_as(FIBER_ENDED);
    }
}

static void shuffle(int *order, int count) {
    for (int index = 0; index < count; index++) {
        order[index] = index;
        int other = random_below(&group.random, index + 1);
        order[index] = order[other];
        order[other] = index;
    }
}

static int count_fibers(int first, int count, FiberState state) {
    int found = 0;
    for (int thread = first; thread < first + count; thread++) {
        found += group.fibers[thread].state == state;
    }
    return found;
}

// Each lane that has not ended runs until it pauses.
static void run_round(int first, const int order[FIBER_LANES]) {
    // Lanes that have read one round of offers write the next while the others still read.
    static FiberOffer offers[2][FIBER_LANES];
    fiber_turn.offers = offers[fiber_turn.offers == offers[0]];
    for (int index = 0; index < FIBER_LANES; index++) {
        if (group.fibers[first + order[index]].state != FIBER_ENDED) {
            group.queue[group.queued++] = first + order[index];
        }
    }
    if (group.queued > 0) {
        strand_switch(&group.scheduler, take_next());
    }
}

// Until every lane has ended or stands at a barrier.
static void run_warp(int first) {
    int order[FIBER_LANES];
    shuffle(order, FIBER_LANES);
    int exchanging = FIBER_LANES;
    while (exchanging == FIBER_LANES && group.failure == NULL) {
        run_round(first, order);
        exchanging = count_fibers(first, FIBER_LANES, FIBER_AT_EXCHANGE);
    }
    if (exchanging > 0 && group.failure == NULL) {
        group.failure = "only some lanes of a warp reached an instruction that needs them all";
    }
}

const char *fibers_run(int thread_count, FiberBody *body, void *context) {
    group.body = body;
    group.context = context;
    group.failure = NULL;
    for (int thread = 0; thread < thread_count; thread++) {
        Fiber *fiber = &group.fibers[thread];
        if (fiber->state != FIBER_ENDED) { // it is new, or a failure left it midway
            strand_start(&fiber->strand, stacks[thread], STACK_SIZE, live);
        }
        fiber->state = FIBER_READY;
    }
    int waiting = thread_count;
    while (waiting == thread_count && group.failure == NULL) {
        int order[WARP_LIMIT];
        int warp_count = thread_count / FIBER_LANES;
        shuffle(order, warp_count);
        for (int index = 0; index < warp_count; index++) {
            run_warp(order[index] * FIBER_LANES);
        }
        waiting = count_fibers(0, thread_count, FIBER_AT_BARRIER);
    }
    return group.failure == NULL && waiting > 0 ? "only some threads reached a barrier" : group.failure;
}

void fiber_barrier(void) {
    pause_as(FIBER_AT_BARRIER);
}

void fiber_await_offers(void) {
    pause_as(FIBER_AT_EXCHANGE);
}

void fiber_fail(const char *reason) {
    group.failure = reason;
    group.queued = 0;
    pause_as(FIBER_READY);
}
