// Threads for what is too slow for the socket thread and no business of the engine's: parsing, templates,
// tokenizing, loading a model.
#pragma once

#include "base/error.h"

typedef struct Workers Workers;

// Belongs to whoever submits it, and must stay in place until `done` has been activated.
typedef struct Task {
    void (*work)(void *context); // runs on a worker
    void *context;
    struct event *done; // activated afterwards, to run on the socket thread
    struct Task *next;
} Task;

// The caller owns the result.
Workers *workers_start(Error *error);

// Tasks start in the order they came.
void workers_submit(Workers *workers, Task *task);

// Waits for the tasks that were submitted. Takes NULL.
void workers_stop(Workers *workers);
