// Runs one threadgroup. Between barriers, warps run one after another and lanes run in turn.
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    FIBER_LIMIT = 1024,
    FIBER_LANES = 32,
    FIBER_OFFER_SIZE = 32,
};

typedef void FiberBody(void *context, int thread);

// Returns NULL, or what went wrong. `thread_count` is a multiple of 32.
const char *fibers_run(int thread_count, FiberBody *body, void *context);

// ---- For the running fiber ----

int fiber_thread(void);
void fiber_barrier(void);

typedef struct FiberOffer {
    unsigned char bytes[FIBER_OFFER_SIZE];
} FiberOffer;

// Waits until all of the warp's lanes have offered their bytes, and returns the offers by lane. They hold
// until the lane's next call.
const FiberOffer *fiber_exchange(const void *bytes, size_t size);

// Ends the threadgroup. `reason` is a static string.
void fiber_fail(const char *reason);
