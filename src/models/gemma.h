// What Gemma 3 and Gemma 4 share. Most layers see only a window of the past, with heads and rotary
// frequencies of their own, and every block's result is normed before it joins the stream.
#pragma once

#include "models/blocks.h"

typedef struct GemmaConfig {
    AttentionShape local; // of the layers with a window
    Rotary local_rotary;
    float score_scale;
    float logit_cap;         // 0 if there is none
    bool keys_may_be_values; // a layer without a window may lack a value matrix
} GemmaConfig;

// What the attention of one kind of layer needs while it runs.
typedef struct Heads {
    Rope rope;
    Rows *query;
    Rows *key;
    Rows *value;
    Rows *attended;
} Heads;

// Beside the stream's, which serve the layers that see all of the past.
typedef struct GemmaRows {
    Heads local;
    Rows *branch; // a block's result, before its norm
} GemmaRows;

GemmaRows gemma_rows_load(Loader *loader, const GemmaConfig *own);

// The embedding is the head too, and is stored at the size that the head needs.
void gemma_scale_embedding(const Stream *stream);

// logits = cap * tanh(logits / cap)
void gemma_cap_logits(const GemmaConfig *own, const Stream *stream, Rows *logits);

// hidden = scale * (hidden + norm(branch))
void gemma_join(const GemmaRows *rows, const Stream *stream, Norm norm, float scale);

typedef struct GemmaAttention {
    const LayerMemory *memory; // borrowed from the configuration
    Attention block;           // without a value matrix the keys serve; without either, another layer's do
    Norm value_norm;
    Norm post_norm;
} GemmaAttention;

GemmaAttention gemma_attention_load(Loader *loader, const GemmaConfig *own);

// hidden += post_norm(attention(norm(hidden)))
void gemma_attention_run(const GemmaAttention *attention, const GemmaRows *rows, const Stream *stream,
                         Store *pages);

typedef struct GemmaFeedForward {
    Norm norm;
    GatedUnit unit;
    Norm post_norm;
} GemmaFeedForward;

GemmaFeedForward gemma_feed_forward_load(Loader *loader, int width);

// branch = down(gelu(gate(x)) * up(x)), x = norm(hidden). `activated` is as wide as the block.
void gemma_feed_forward_run(const GemmaFeedForward *feed_forward, const GemmaRows *rows, const Stream *stream,
                            Rows *activated);

// Reads what both have, and gives each layer its kind and its window. The shapes of heads, the global rotary
// settings and the width of the feed-forward block are left to the family.
void gemma_configure(Settings *settings, Config *config, GemmaConfig *own);

// Gives each layer the heads of its kind.
void gemma_set_heads(Settings *settings, AttentionShape local, AttentionShape global, Config *config,
                     GemmaConfig *own);
