// A step runs hundreds of short jobs, so handing one out must cost far less than a system call.
//
// Each thread gets an equal stretch of the tasks, which keeps its reads of memory in one stream, and helps
// with the others' stretches once its own is done. A job ends when its tasks have ended, whoever ran them:
// a thread that has lost its core, or is asleep, holds nobody up unless it is inside a task.
#include "base/pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/thread.h"

enum {
    APART = 128,  // bytes between things that different threads write
    SPINS = 1024, // looks at a flag before the core is offered to others
};

#define PATIENCE 0.001 // seconds of waiting before a thread sleeps

typedef struct Worker {
    // The next task in the low half and the end in the high half, so that one addition claims a task.
    _Atomic uint64_t stretch;
    Pool *pool;
    pthread_t thread;
    int index;
    char padding[APART];
} Worker;

// A number that threads wait on.
typedef struct Signal {
    atomic_uint value;
    atomic_int sleepers;
    pthread_cond_t changed;
    char padding[APART];
} Signal;

struct Pool {
    Signal jobs_started;
    Signal jobs_ended;
    atomic_int unfinished; // tasks of this job
    char padding[APART];

    // A worker reads these two only after claiming a task, and until that ends the job cannot change.
    PoolTask *task;
    void *context;

    pthread_mutex_t lock; // for sleeping
    atomic_bool stopping;
    Worker *workers;
    int size;
};

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void signal_raise(Pool *pool, Signal *signal) {
    atomic_fetch_add(&signal->value, 1);
    if (atomic_load(&signal->sleepers) > 0) {
        pthread_mutex_lock(&pool->lock);
        pthread_cond_broadcast(&signal->changed);
        pthread_mutex_unlock(&pool->lock);
    }
}

static bool signal_spin(Signal *signal, unsigned seen) {
    for (int spin = 0; spin < SPINS; spin++) {
        // Only the look that finds a change needs to order memory.
        if (atomic_load_explicit(&signal->value, memory_order_relaxed) != seen) {
            return atomic_load(&signal->value) != seen;
        }
        relax();
    }
    return false;
}

// Returns once the value is no longer `seen`.
static void signal_await(Pool *pool, Signal *signal, unsigned seen) {
    if (signal_spin(signal, seen)) {
        return;
    }
    for (double deadline = clock_seconds() + PATIENCE; clock_seconds() < deadline;) {
        sched_yield();
        if (signal_spin(signal, seen)) {
            return;
        }
    }
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&signal->sleepers, 1);
    while (atomic_load(&signal->value) == seen) {
        pthread_cond_wait(&signal->changed, &pool->lock);
    }
    atomic_fetch_sub(&signal->sleepers, 1);
    pthread_mutex_unlock(&pool->lock);
}

static bool has_task(uint64_t stretch) {
    return (uint32_t)stretch < stretch >> 32;
}

// Returns -1 if the stretch is used up.
static int claim(Worker *owner) {
    if (!has_task(atomic_load_explicit(&owner->stretch, memory_order_relaxed))) {
        return -1;
    }
    uint64_t stretch = atomic_fetch_add(&owner->stretch, 1);
    return has_task(stretch) ? (int)(uint32_t)stretch : -1;
}

static void take_tasks(Pool *pool, int worker) {
    int done = 0;
    for (int turn = 0; turn < pool->size; turn++) {
        Worker *owner = &pool->workers[(worker + turn) % pool->size];
        for (int task = claim(owner); task >= 0; task = claim(owner)) {
            pool->task(pool->context, task, worker);
            done++;
        }
    }
    if (done > 0 && atomic_fetch_sub(&pool->unfinished, done) == done) {
        signal_raise(pool, &pool->jobs_ended);
    }
}

static void *work(void *argument) {
    Worker *worker = argument;
    Pool *pool = worker->pool;
    for (unsigned seen = 0;;) {
        signal_await(pool, &pool->jobs_started, seen);
        seen = atomic_load(&pool->jobs_started.value);
        if (atomic_load(&pool->stopping)) {
            return NULL;
        }
        take_tasks(pool, worker->index);
    }
}

Pool *pool_create(int thread_count, Error *error) {
    Pool *pool = memory_allocate(1, sizeof *pool, error);
    if (pool == NULL) {
        return NULL;
    }
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->jobs_started.changed, NULL);
    pthread_cond_init(&pool->jobs_ended.changed, NULL);
    pool->size = 1;
    pool->workers = memory_allocate((size_t)thread_count, sizeof *pool->workers, error);
    if (pool->workers == NULL) {
        pool_free(pool);
        return NULL;
    }
    for (; pool->size < thread_count; pool->size++) {
        Worker *worker = &pool->workers[pool->size];
        worker->pool = pool;
        worker->index = pool->size;
        if (!thread_start(&worker->thread, work, worker, error)) {
            error_write(error, ERROR_SYSTEM, "cannot start %d threads", thread_count);
            pool_free(pool);
            return NULL;
        }
    }
    return pool;
}

void pool_free(Pool *pool) {
    if (pool == NULL) {
        return;
    }
    atomic_store(&pool->stopping, true);
    signal_raise(pool, &pool->jobs_started);
    for (int index = 1; index < pool->size; index++) {
        pthread_join(pool->workers[index].thread, NULL);
    }
    pthread_cond_destroy(&pool->jobs_started.changed);
    pthread_cond_destroy(&pool->jobs_ended.changed);
    pthread_mutex_destroy(&pool->lock);
    free(pool->workers);
    free(pool);
}

int pool_size(const Pool *pool) {
    return pool->size;
}

void pool_run(Pool *pool, int task_count, PoolTask *task, void *context) {
    if (task_count <= 1 || pool->size == 1) {
        for (int index = 0; index < task_count; index++) {
            task(context, index, 0);
        }
        return;
    }
    unsigned ended = atomic_load(&pool->jobs_ended.value);
    pool->task = task;
    pool->context = context;
    atomic_store(&pool->unfinished, task_count);
    for (int index = 0; index < pool->size; index++) {
        uint64_t first = (uint64_t)task_count * (uint64_t)index / (uint64_t)pool->size;
        uint64_t end = (uint64_t)task_count * (uint64_t)(index + 1) / (uint64_t)pool->size;
        atomic_store_explicit(&pool->workers[index].stretch, end << 32 | first, memory_order_release);
    }
    signal_raise(pool, &pool->jobs_started);
    take_tasks(pool, 0);
    signal_await(pool, &pool->jobs_ended, ended);
}
