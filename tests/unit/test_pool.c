#include "support/testing.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "base/pool.h"
#include "base/random.h"

enum {
    THREADS = 5,
    MOST_TASKS = 40,
};

typedef struct Tally {
    int runs[MOST_TASKS]; // not atomic: the pool must order these writes before pool_run returns
    atomic_int inside[THREADS];
    atomic_int clashes;
} Tally;

static void count_task(void *context, int task, int worker) {
    Tally *tally = context;
    tally->clashes += tally->inside[worker]++;
    tally->runs[task]++;
    tally->inside[worker]--;
}

static void pause_for(long microseconds) {
    nanosleep(&(struct timespec){.tv_nsec = 1000 * microseconds}, NULL);
}

static Pool *must_create(int thread_count) {
    Error error;
    Pool *pool = pool_create(thread_count, &error);
    assert_succeeds(pool, &error);
    assert_int_equal(pool_size(pool), thread_count);
    return pool;
}

static void each_task_runs_once(void **state) {
    (void)state;
    for (int threads = 1; threads <= THREADS; threads++) {
        Pool *pool = must_create(threads);
        for (int job = 0; job < 20000; job++) {
            Tally tally = {0};
            int count = (int)(random_mix((uint64_t)job) % (MOST_TASKS + 1));
            pool_run(pool, count, count_task, &tally);
            for (int task = 0; task < MOST_TASKS; task++) {
                assert_int_equal(tally.runs[task], task < count);
            }
            assert_int_equal(tally.clashes, 0);
        }
        pool_free(pool);
    }
}

// Task 0 does not end until all the others have, so they cannot be left to the thread that it holds up.
static void wait_for_the_rest(void *context, int task, int worker) {
    (void)worker;
    atomic_int *ended = context;
    while (task == 0 && *ended < MOST_TASKS - 1) {
        pause_for(100);
    }
    pause_for(task == MOST_TASKS - 1 ? 5000 : 0);
    ++*ended;
}

static void sleepers_wake_and_take_over_from_a_stalled_thread(void **state) {
    (void)state;
    Pool *pool = must_create(3);
    for (int job = 0; job < 5; job++) {
        pause_for(10000);
        atomic_int ended = 0;
        pool_run(pool, MOST_TASKS, wait_for_the_rest, &ended);
        assert_int_equal(ended, MOST_TASKS);
    }
    pool_free(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_task_runs_once),
        cmocka_unit_test(sleepers_wake_and_take_over_from_a_stalled_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
