#pragma once

#include <pthread.h>

#include "base/error.h"

// Starts a thread with all signals blocked: they are the program's business, and a write past the file size
// limit then fails like any other.
bool thread_start(pthread_t *thread, void *(*run)(void *context), void *context, Error *error);
