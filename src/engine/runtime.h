// A model made ready to step: its files, its device, and the stores that the memory plan gave it.
#pragma once

#include "engine/engine.h"
#include "engine/plan.h"
#include "models/model.h"

// Owns all that it points to.
typedef struct Runtime {
    Device device;
    Pool *pool;
    Checkpoint *checkpoint;
    char name[128]; // for people
    Tokenizer *tokenizer;
    ModelDescription description;
    Backend *backend;
    Model *model;
    Checkpoint *draft_checkpoint; // NULL, like `small_model`, unless the options name one
    Drafter *small_model;
    size_t page_size;  // over all layers
    size_t state_size; // likewise; 0 unless the model is recurrent
    MemoryPlan plan;
} Runtime;

// Opening is in two halves, so that other work on the files can run beside the slow one. The first takes a
// zeroed runtime. The caller closes it whether or not they succeed.
bool runtime_open_files(Runtime *runtime, const char *path, const EngineOptions *options, Error *error);
bool runtime_load(Runtime *runtime, const EngineOptions *options, Error *error);
void runtime_close(Runtime *runtime);

// Copies a page or a state, over all layers, to or from `page_size` or `state_size` bytes of host memory.
bool runtime_save(const Runtime *runtime, StoreKind kind, int unit, uint8_t *bytes, Error *error);
bool runtime_restore(const Runtime *runtime, StoreKind kind, int unit, const uint8_t *bytes, Error *error);

void logger_printf(const Logger *logger, const char *format, ...) PRINTF_LIKE(2);
