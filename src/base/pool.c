#include "base/pool.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/memory.h"

typedef struct Worker {
    Pool *pool;
    pthread_t thread;
    int index;
} Worker;

struct Pool {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    Worker *workers;
    int size;
    bool stopping;
    PoolTask *task;
    void *context;
    int task_count;
    int started;
    int ended;
};

// Called, and returns, with the lock held.
static void take_tasks(Pool *pool, int worker) {
    while (pool->started < pool->task_count) {
        int task = pool->started++;
        pthread_mutex_unlock(&pool->lock);
        pool->task(pool->context, task, worker);
        pthread_mutex_lock(&pool->lock);
        if (++pool->ended == pool->task_count) {
            pthread_cond_broadcast(&pool->changed);
        }
    }
}

static void *work(void *argument) {
    Worker *worker = argument;
    Pool *pool = worker->pool;
    pthread_mutex_lock(&pool->lock);
    while (!pool->stopping) {
        take_tasks(pool, worker->index);
        pthread_cond_wait(&pool->changed, &pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

Pool *pool_create(int thread_count, Error *error) {
    Pool *pool = memory_allocate(1, sizeof *pool, error);
    if (pool == NULL) {
        return NULL;
    }
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->changed, NULL);
    pool->size = 1;
    pool->workers = memory_allocate((size_t)thread_count, sizeof *pool->workers, error);
    if (pool->workers == NULL) {
        pool_free(pool);
        return NULL;
    }
    for (; pool->size < thread_count; pool->size++) {
        Worker *worker = &pool->workers[pool->size];
        *worker = (Worker){.pool = pool, .index = pool->size};
        if (pthread_create(&worker->thread, NULL, work, worker) != 0) {
            error_set(error, ERROR_SYSTEM, "cannot start %d threads", thread_count);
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
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    for (int index = 1; index < pool->size; index++) {
        pthread_join(pool->workers[index].thread, NULL);
    }
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->lock);
    free(pool->workers);
    free(pool);
}

int pool_size(const Pool *pool) {
    return pool->size;
}

void pool_run(Pool *pool, int task_count, PoolTask *task, void *context) {
    pthread_mutex_lock(&pool->lock);
    pool->task = task;
    pool->context = context;
    pool->task_count = task_count;
    pool->started = 0;
    pool->ended = 0;
    pthread_cond_broadcast(&pool->changed);
    take_tasks(pool, 0);
    while (pool->ended < pool->task_count) {
        pthread_cond_wait(&pool->changed, &pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
}
