// Which models suit a machine, told before any is downloaded.
#pragma once

#include "backend/backend.h"

enum {
    CHOICE_CONTEXT = 65536 // what a coding agent needs to work in
};

typedef struct Choice {
    const char *name; // static: a short name
    uint64_t size;    // of its download, roughly
    int context;      // what the memory plan would give it, roughly; 0 if it does not fit at all
} Choice;

// The models that are worth running, from the best at 0. False past the last.
// `max_memory` is --max-memory, or 0.
bool choice_at(size_t index, const Device *device, size_t max_memory, Choice *choice);

// The best that leaves a context of CHOICE_CONTEXT. False if none does.
bool choice_best(const Device *device, size_t max_memory, Choice *choice);
