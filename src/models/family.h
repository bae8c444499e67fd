// What a family of models supplies: its settings and its layers. The embedding before them and the norm and
// head after them are the same for all, and are model.c's.
#pragma once

#include "models/blocks.h"

typedef struct Family {
    const char *name;         // `model_type` in config.json, where "_text" may follow
    const char *other_name;   // NULL, or one more
    const char *architecture; // `general.architecture` in GGUF; NULL if Dunlin reads none
    Quirks quirks;
    size_t layers_size; // the bytes of `layers` below: a struct of the family's own, zeroed at first

    void (*configure)(Settings *settings, Config *config);
    void (*load)(Loader *loader, void *layers);
    // NULL, or frees what `load` took on the host, whether that failed or never ran.
    void (*release)(void *layers);
    // NULL, or what a step does between the embedding and the first layer.
    void (*begin)(const void *layers, const Stream *stream);
    // `store` is what this layer remembers in, of the kind that the configuration gives it.
    void (*run_layer)(const void *layers, int index, const Stream *stream, Store *store);
    // NULL, or makes what drafts see after a layer in place of the hidden rows.
    const Rows *(*show)(const void *layers, const Stream *stream);
    // NULL, or what it does between the last layer and the final norm.
    void (*end)(const void *layers, const Stream *stream);
    // Only the delta op of a recurrent layer. NULL in a family that has none.
    void (*replay_layer)(const void *layers, int index, const Stream *stream, Store *store);
} Family;

extern const Family FAMILY_QWEN4_EXP;
extern const Family FAMILY_QWEN3_5;
extern const Family FAMILY_QWEN3_5_MOE;
extern const Family FAMILY_QWEN3;
extern const Family FAMILY_QWEN3_MOE;
extern const Family FAMILY_QWEN3_OMNI;
extern const Family FAMILY_QWEN2;
extern const Family FAMILY_LLAMA;
extern const Family FAMILY_GEMMA4;
extern const Family FAMILY_GEMMA3;
