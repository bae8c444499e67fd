// A fiber is born through makecontext, and after that switches by long jumps, which make no system call.
// The fortified _longjmp would take a jump to another stack for a fault.
#undef _FORTIFY_SOURCE
#define _XOPEN_SOURCE 700 // NOLINT(bugprone-reserved-identifier): macOS has ucontext only so

#include "lockstep/fibers.h"

#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include "base/random.h"

#ifdef __APPLE__
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#endif

// The compiler's own jumps are faster, and AddressSanitizer does not take them for the end of a stack.
#ifdef __x86_64__
typedef void *Resumption[5];
#define SET_JUMP(place) __builtin_setjmp(place)
#define JUMP(place) __builtin_longjmp(place, 1)
#else
typedef jmp_buf Resumption;
#define SET_JUMP(place) _setjmp(place)
#define JUMP(place) _longjmp(place, 1)
#endif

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
    Resumption place;
    FiberState state;
    bool is_born;
} Fiber;

// Lanes that have read one round of offers write the next while the others still read.
typedef struct Warp {
    FiberOffer offers[2][FIBER_LANES];
    int round;
} Warp;

static struct {
    Fiber fibers[FIBER_LIMIT];
    Warp warps[WARP_LIMIT];
    Resumption scheduler;
    int running;
    FiberBody *body;
    void *context;
    const char *failure;
    Random random;
} group;

static _Alignas(64) char stacks[FIBER_LIMIT][STACK_SIZE];

// No function may jump to a place that it set itself.
__attribute__((noinline)) static void jump(Resumption place) {
    JUMP(place);
}

static void pause_as(FiberState state) {
    Fiber *fiber = &group.fibers[group.running];
    fiber->state = state;
    if (SET_JUMP(fiber->place) == 0) {
        jump(group.scheduler);
    }
}

static void live(void) {
    for (;;) {
        group.body(group.context, group.running);
        pause_as(FIBER_ENDED);
    }
}

static void give_birth(int thread) {
    static ucontext_t birth;
    getcontext(&birth);
    birth.uc_stack.ss_sp = stacks[thread];
    birth.uc_stack.ss_size = STACK_SIZE;
    makecontext(&birth, live, 0);
    setcontext(&birth);
}

static void resume(int thread) {
    group.running = thread;
    if (SET_JUMP(group.scheduler) != 0) {
        return;
    }
    Fiber *fiber = &group.fibers[group.running];
    if (fiber->is_born) {
        jump(fiber->place);
    }
    fiber->is_born = true;
    give_birth(group.running);
}

static void shuffle(int *order, int count) {
    for (int index = 0; index < count; index++) {
        order[index] = index;
        int other = random_below(&group.random, index + 1);
        order[index] = order[other];
        order[other] = index;
    }
}

// Until every lane has ended or stands at a barrier.
static void run_warp(int warp) {
    int order[FIBER_LANES];
    shuffle(order, FIBER_LANES);
    for (int exchanging = FIBER_LANES; exchanging == FIBER_LANES;) {
        exchanging = 0;
        for (int index = 0; index < FIBER_LANES && group.failure == NULL; index++) {
            int thread = warp * FIBER_LANES + order[index];
            if (group.fibers[thread].state != FIBER_ENDED) {
                resume(thread);
                exchanging += group.fibers[thread].state == FIBER_AT_EXCHANGE;
            }
        }
        group.warps[warp].round++;
        if (exchanging % FIBER_LANES != 0 && group.failure == NULL) {
            group.failure = "only some lanes of a warp reached an instruction that needs them all";
        }
    }
}

static int count_at_barrier(int thread_count) {
    int count = 0;
    for (int thread = 0; thread < thread_count; thread++) {
        count += group.fibers[thread].state == FIBER_AT_BARRIER;
    }
    return count;
}

const char *fibers_run(int thread_count, FiberBody *body, void *context) {
    group.body = body;
    group.context = context;
    group.failure = NULL;
    for (int thread = 0; thread < thread_count; thread++) {
        Fiber *fiber = &group.fibers[thread];
        fiber->is_born = fiber->state == FIBER_ENDED; // one that a failure left midway starts anew
        fiber->state = FIBER_READY;
    }
    int waiting = thread_count;
    while (waiting == thread_count && group.failure == NULL) {
        int order[WARP_LIMIT];
        int warp_count = thread_count / FIBER_LANES;
        shuffle(order, warp_count);
        for (int index = 0; index < warp_count; index++) {
            run_warp(order[index]);
        }
        waiting = count_at_barrier(thread_count);
    }
    return group.failure == NULL && waiting > 0 ? "only some threads reached a barrier" : group.failure;
}

int fiber_thread(void) {
    return group.running;
}

void fiber_barrier(void) {
    pause_as(FIBER_AT_BARRIER);
}

const FiberOffer *fiber_exchange(const void *bytes, size_t size) {
    Warp *warp = &group.warps[group.running / FIBER_LANES];
    FiberOffer *offers = warp->offers[warp->round & 1];
    memcpy(offers[group.running % FIBER_LANES].bytes, bytes, size);
    pause_as(FIBER_AT_EXCHANGE);
    return offers;
}

void fiber_fail(const char *reason) {
    group.failure = reason;
    pause_as(FIBER_READY);
}
