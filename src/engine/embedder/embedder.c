#include "engine/embedder/embedder.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/thread.h"
#include "engine/embedder/loading.h"

enum {
    MOST_READINGS = 128
};

typedef TAILQ_HEAD(ReadingQueue, Reading) ReadingQueue;

struct Embedder {
    Encoder *encoder; // borrowed
    StepLimits limits;
    Excerpt *excerpts; // owned; the thread's alone
    pthread_t thread;
    bool has_thread;

    pthread_mutex_t lock; // guards the rest
    pthread_cond_t news;
    ReadingQueue turns;  // those with passages that no step has taken
    ReadingQueue ending; // those that end with the step in progress
    bool closing;
    Error failure;
    EngineStatus status;
    double last_end_time;
};

// ---- The thread. It holds the lock, but not over a step.

static void retire(Embedder *embedder, Reading *reading) {
    TAILQ_REMOVE(&embedder->turns, reading, queue);
    TAILQ_INSERT_TAIL(&embedder->ending, reading, queue);
}

static void drop_unwanted(Embedder *embedder) {
    for (Reading *next = TAILQ_FIRST(&embedder->turns); next != NULL;) {
        Reading *reading = next;
        next = TAILQ_NEXT(reading, queue);
        if (embedder->closing || embedder->status.load.failed || atomic_load(&reading->cancelled)) {
            error_write(&reading->error, ERROR_BUSY, "the request was cancelled");
            retire(embedder, reading);
        }
    }
}

// A passage is cut only if it is longer than a step, and then always at the same places: its bits must not
// depend on its neighbours. Its reading keeps the turn until it is through.
static int pack(Embedder *embedder, int *rows) {
    int count = 0;
    while (count < embedder->limits.runs && !TAILQ_EMPTY(&embedder->turns)) {
        Reading *reading = TAILQ_FIRST(&embedder->turns);
        const Passage *passage = &reading->passages[reading->next];
        int left = passage->count - reading->start;
        int room = embedder->limits.rows - *rows;
        if (left > room && count > 0) {
            break;
        }
        embedder->excerpts[count++] = (Excerpt){passage, reading->start, min_int(left, room)};
        *rows += min_int(left, room);
        if (left > room) {
            reading->start += room;
            break;
        }
        reading->start = 0;
        if (++reading->next == reading->count) {
            retire(embedder, reading);
        } else {
            TAILQ_REMOVE(&embedder->turns, reading, queue);
            TAILQ_INSERT_TAIL(&embedder->turns, reading, queue);
        }
    }
    return count;
}

static void step(Embedder *embedder, int count, int rows) {
    Error error = {0};
    double start = clock_seconds();
    pthread_mutex_unlock(&embedder->lock);
    bool stepped = encoder_step(embedder->encoder, embedder->excerpts, count, &error);
    pthread_mutex_lock(&embedder->lock);
    embedder->status.totals.steps++;
    embedder->status.totals.read_tokens += rows;
    embedder->status.totals.reading_seconds += clock_seconds() - start;
    if (!stepped) {
        embedder->failure = error;
        embedder->status.load.failed = true;
    }
}

static void end_readings(Embedder *embedder) {
    while (!TAILQ_EMPTY(&embedder->ending)) {
        Reading *reading = TAILQ_FIRST(&embedder->ending);
        TAILQ_REMOVE(&embedder->ending, reading, queue);
        EndReason reason = reading->error.kind == ERROR_NONE ? END_STOP : END_CANCELLED;
        if (embedder->status.load.failed) {
            reading->error = embedder->failure;
            reason = END_FAILED;
        }
        embedder->status.totals.ended[reason]++;
        embedder->status.load.running--;
        embedder->last_end_time = clock_seconds();
        reading->done(reading->context);
    }
}

static void *run_embedder(void *context) {
    Embedder *embedder = context;
    pthread_mutex_lock(&embedder->lock);
    while (!embedder->closing || !TAILQ_EMPTY(&embedder->turns)) {
        if (TAILQ_EMPTY(&embedder->turns)) {
            pthread_cond_wait(&embedder->news, &embedder->lock);
        }
        drop_unwanted(embedder);
        int rows = 0;
        int count = pack(embedder, &rows);
        if (count > 0) {
            step(embedder, count, rows);
        }
        end_readings(embedder);
    }
    pthread_mutex_unlock(&embedder->lock);
    return NULL;
}

// ---- Everybody else

Embedder *embedder_start(Runtime *runtime, const EngineOptions *options, EngineFacts *facts, Error *error) {
    Embedder *embedder =
        embedder_load(runtime, options, facts, error) ? memory_allocate(1, sizeof *embedder, error) : NULL;
    if (embedder == NULL) {
        return NULL;
    }
    embedder->encoder = runtime->encoder;
    embedder->limits = runtime->backend->options.limits;
    embedder->status.memory = (EngineMemory){.planned = facts->memory_size, .weights = facts->weight_size};
    embedder->last_end_time = clock_seconds();
    pthread_mutex_init(&embedder->lock, NULL);
    pthread_cond_init(&embedder->news, NULL);
    TAILQ_INIT(&embedder->turns);
    TAILQ_INIT(&embedder->ending);
    embedder->excerpts = memory_allocate((size_t)embedder->limits.runs, sizeof(Excerpt), error);
    embedder->has_thread =
        embedder->excerpts != NULL && thread_start(&embedder->thread, run_embedder, embedder, error);
    if (!embedder->has_thread) {
        embedder_stop(embedder);
        return NULL;
    }
    return embedder;
}

void embedder_stop(Embedder *embedder) {
    if (embedder == NULL) {
        return;
    }
    if (embedder->has_thread) {
        pthread_mutex_lock(&embedder->lock);
        embedder->closing = true;
        pthread_cond_signal(&embedder->news);
        pthread_mutex_unlock(&embedder->lock);
        pthread_join(embedder->thread, NULL);
    }
    pthread_cond_destroy(&embedder->news);
    pthread_mutex_destroy(&embedder->lock);
    free(embedder->excerpts);
    free(embedder);
}

bool embedder_submit(Embedder *embedder, Reading *reading, Error *error) {
    if (reading->count == 0) {
        reading->done(reading->context);
        return true;
    }
    pthread_mutex_lock(&embedder->lock);
    bool has_room = embedder->status.load.running < MOST_READINGS;
    if (has_room) {
        embedder->status.load.running++;
        TAILQ_INSERT_TAIL(&embedder->turns, reading, queue);
        pthread_cond_signal(&embedder->news);
    }
    pthread_mutex_unlock(&embedder->lock);
    return has_room || error_set(error, ERROR_BUSY, "%d requests are in progress already", MOST_READINGS);
}

EngineStatus embedder_status(Embedder *embedder) {
    pthread_mutex_lock(&embedder->lock);
    EngineStatus status = embedder->status;
    status.idle_seconds = status.load.running == 0 ? clock_seconds() - embedder->last_end_time : 0;
    pthread_mutex_unlock(&embedder->lock);
    return status;
}
