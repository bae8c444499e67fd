// From what a user calls a model to a path on this disk, by way of Hugging Face if need be.
//
// A name is a path (a GGUF file or a folder), OWNER/REPO[:VARIANT], or a short name such as qwen3.8:27b.
// Downloads go to the Hugging Face cache, in its layout, so other programs and Dunlin share their files.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

typedef struct HubProgress {
    const char *file; // borrowed for the call
    uint64_t done;    // bytes on disk, over all the files that were missing
    uint64_t total;
    uint64_t received; // the part of `done` that came over the network just now
} HubProgress;

// Zeroed options download silently and check no memory.
typedef struct HubOptions {
    uint64_t memory; // the bytes that the chosen back end can use, or 0 for no limit
    bool force;      // download weights that do not fit that memory
    bool refresh;    // ask the hub even if the model is already on disk

    void *context;
    void (*on_progress)(void *context, const HubProgress *progress); // may be NULL
    void (*on_notice)(void *context, const char *line);              // a warning or a retry; may be NULL
} HubOptions;

// The path of the model's folder or GGUF file (the first, if it is split), which the caller frees.
// Fetches what is missing. Without `refresh`, a model that is whole on disk needs no network.
char *hub_resolve(const char *name, const HubOptions *options, Error *error);
