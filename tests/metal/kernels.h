// The text that the driver hands to Metal, compiled for the processor.
#pragma once

#include <stddef.h>

enum {
    FUNCTION_CONSTANTS = 5
};

typedef struct Dispatch Dispatch;

typedef struct CompiledKernel {
    const char *name;
    size_t arguments_size;
    size_t most_threads;
    void (*run_thread)(void *group, int thread);
} CompiledKernel;

struct Dispatch {
    const CompiledKernel *function;
    int constants[FUNCTION_CONSTANTS];
    void *arguments;
    size_t grid[3];
    size_t threads;
};

// NULL if there is none.
const CompiledKernel *kernel_find(const char *name);

// Returns NULL, or the rule that a kernel broke.
const char *kernel_run(const Dispatch *dispatch);
