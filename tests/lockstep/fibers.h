// Runs one threadgroup. Between barriers, warps run one after another and lanes run in turn.
#pragma once

#include <string.h>

enum {
    FIBER_LIMIT = 1024,
    FIBER_LANES = 32,
    FIBER_OFFER_SIZE = 32,
};

typedef void FiberBody(void *context, int thread);

// Returns NULL, or what went wrong. `thread_count` is a multiple of 32.
const char *fibers_run(int thread_count, FiberBody *body, void *context);

// ---- For the running fiber ----

typedef struct FiberOffer {
    unsigned char bytes[FIBER_OFFER_SIZE];
} FiberOffer;

// Only so that the two functions below can be inline.
typedef struct FiberTurn {
    int thread;
    FiberOffer *offers;
} FiberTurn;

extern FiberTurn fiber_turn;
void fiber_await_offers(void);

static inline int fiber_thread(void) {
    return fiber_turn.thread;
}

// Waits until all of the warp's lanes have offered their bytes, and returns the offers by lane. They hold
// until the lane next waits.
static inline const FiberOffer *fiber_exchange(const void *bytes, size_t size) {
    FiberOffer *offers = fiber_turn.offers;
    memcpy(offers[fiber_turn.thread % FIBER_LANES].bytes, bytes, size);
    fiber_await_offers();
    return offers;
}

void fiber_barrier(void);

// Ends the threadgroup. `reason` is a static string.
void fiber_fail(const char *reason);
