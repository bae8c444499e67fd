// What a family of models supplies: its settings and its layers. The embedding before them and the norm and
// head after them are the same for all, and are model.c's.
#pragma once

#include "models/blocks.h"

typedef struct Family {
    const char *name;         // `model_type` in config.json, where "_text" may follow
    const char *other_name;   // NULL, or one more
    const char *architecture; // `general.architecture` in GGUF; NULL if Dunlin reads none
    Quirks quirks;
    size_t memory_size; // the bytes of `memory` below: a struct of the family's own, zeroed at first

    // Settings that no shared block goes by stay in `memory`.
    void (*configure)(Settings *settings, Config *config, void *memory);
    void (*load)(Loader *loader, void *memory);
    // NULL, or frees what `load` took on the host, whether that failed or never ran.
    void (*release)(void *memory);
    // NULL, or what a step does between the embedding and the first layer.
    void (*begin)(const void *memory, const Stream *stream);
    // `store` is what this layer remembers in, of the kind that the configuration gives it.
    void (*run_layer)(const void *memory, int index, const Stream *stream, Store *store);
    // NULL, or makes what drafts see after a layer in place of the hidden rows.
    const Rows *(*show)(const void *memory, const Stream *stream);
    // NULL, or what it does between the last layer and the final norm.
    void (*end)(const void *memory, const Stream *stream);
    // NULL, or what it does between the head and the draw.
    void (*adjust_logits)(const void *memory, const Stream *stream, Rows *logits);
    // Only the delta op of a recurrent layer. NULL in a family that has none.
    void (*replay_layer)(const void *memory, int index, const Stream *stream, Store *store);
} Family;

// Each is defined as FAMILY_ and this name.
#define EACH_FAMILY(X)                                                                                       \
    X(QWEN3_5)                                                                                               \
    X(QWEN3_5_MOE)                                                                                           \
    X(QWEN4_EXP)                                                                                             \
    X(QWEN3)                                                                                                 \
    X(QWEN3_MOE)                                                                                             \
    X(QWEN3_OMNI)                                                                                            \
    X(QWEN2)                                                                                                 \
    X(LLAMA)                                                                                                 \
    X(GEMMA4)                                                                                                \
    X(GEMMA3)

#define DECLARE_FAMILY(name) extern const Family FAMILY_##name;
EACH_FAMILY(DECLARE_FAMILY)
