// What takes the scheduler's place in an engine whose model embeds or reranks: a thread that packs the
// passages of all readings into shared steps. The readings take turns, a passage each.
#pragma once

#include "engine/embedder/reading.h"
#include "engine/runtime.h"

// The second half of opening a runtime that has an encoder, in place of runtime_load. It fills `facts`, and
// starts the thread. The caller owns the result, which the runtime must outlive.
Embedder *embedder_start(Runtime *runtime, const EngineOptions *options, EngineFacts *facts, Error *error);

// Ends every reading as cancelled. Takes NULL.
void embedder_stop(Embedder *embedder);

// `done` may be called before this returns. A reading that is refused, with ERROR_BUSY, gets no call.
bool embedder_submit(Embedder *embedder, Reading *reading, Error *error);

EngineStatus embedder_status(Embedder *embedder);
