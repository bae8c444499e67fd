#include "server/workers.h"

#include <event2/event.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/thread.h"

enum {
    WORKER_COUNT = 4
};

struct Workers {
    pthread_t threads[WORKER_COUNT];
    int thread_count;
    pthread_mutex_t lock; // guards all below
    pthread_cond_t changed;
    Task *first;
    Task *last;
    bool stopping;
};

// Waits for a task. NULL means that there will be no more.
static Task *next_task(Workers *workers) {
    pthread_mutex_lock(&workers->lock);
    while (workers->first == NULL && !workers->stopping) {
        pthread_cond_wait(&workers->changed, &workers->lock);
    }
    Task *task = workers->first;
    if (task != NULL) {
        workers->first = task->next;
    }
    pthread_mutex_unlock(&workers->lock);
    return task;
}

static void *work(void *workers) {
    for (Task *task = next_task(workers); task != NULL; task = next_task(workers)) {
        task->work(task->context);
        event_active(task->done, 0, 0);
    }
    return NULL;
}

Workers *workers_start(Error *error) {
    Workers *workers = memory_allocate(1, sizeof *workers, error);
    if (workers == NULL) {
        return NULL;
    }
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->changed, NULL);
    for (; workers->thread_count < WORKER_COUNT; workers->thread_count++) {
        if (!thread_start(&workers->threads[workers->thread_count], work, workers, error)) {
            workers_stop(workers);
            return NULL;
        }
    }
    return workers;
}

void workers_submit(Workers *workers, Task *task) {
    task->next = NULL;
    pthread_mutex_lock(&workers->lock);
    if (workers->first == NULL) {
        workers->first = task;
    } else {
        workers->last->next = task;
    }
    workers->last = task;
    pthread_cond_signal(&workers->changed);
    pthread_mutex_unlock(&workers->lock);
}

void workers_stop(Workers *workers) {
    if (workers == NULL) {
        return;
    }
    pthread_mutex_lock(&workers->lock);
    workers->stopping = true;
    pthread_cond_broadcast(&workers->changed);
    pthread_mutex_unlock(&workers->lock);
    for (int i = 0; i < workers->thread_count; i++) {
        pthread_join(workers->threads[i], NULL);
    }
    pthread_cond_destroy(&workers->changed);
    pthread_mutex_destroy(&workers->lock);
    free(workers);
}
