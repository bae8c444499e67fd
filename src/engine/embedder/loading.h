// Opening a runtime whose model embeds or reranks. The halves are those of engine/runtime.h.
#pragma once

#include "engine/runtime.h"

// The end of the first half, once the checkpoint is open and has proved not to generate.
bool embedder_open_files(Runtime *runtime, const EngineOptions *options, CheckpointOptions quantizing,
                         Error *error);

bool embedder_load(Runtime *runtime, const EngineOptions *options, EngineFacts *facts, Error *error);

// As runtime_foresee, with an encoder in place of the description.
bool embedder_foresee(Runtime *runtime, const EngineOptions *options, Error *error);
