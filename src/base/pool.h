// A fixed team of threads that shares out numbered tasks. One thread at a time may call pool_run.
#pragma once

#include "base/error.h"

typedef struct Pool Pool;

// `worker` is in [0, pool_size) and is for picking scratch memory: no result may depend on it.
typedef void PoolTask(void *context, int task, int worker);

// The caller counts as one of the `thread_count` threads, and owns the pool.
Pool *pool_create(int thread_count, Error *error);
void pool_free(Pool *pool);

int pool_size(const Pool *pool);

// Runs tasks 0 to task_count - 1, each once and in any order, and returns when all have ended.
void pool_run(Pool *pool, int task_count, PoolTask *task, void *context);
