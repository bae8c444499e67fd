// The sizes and choices that the shared blocks go by, in one form whatever the file. Each size is bounded, so
// that every width made from them fits an int.
#pragma once

#include "models/model.h"
#include "models/rotary.h"

enum {
    MAX_HEADS = 1024,
    MAX_WIDTH = 1 << 18,
    MAX_VOCABULARY = 1 << 22,
};

typedef struct Config {
    int vocabulary;
    int hidden_size;
    int feed_forward_size; // beside experts, that of the one which all rows share, or 0
    ExpertShape experts;   // none in a dense model
    int layer_count;
    float epsilon;
    AttentionShape attention;
    Rotary rotary;
    LayerMemory layers[MODEL_MAX_LAYERS];

    // The rest is zero until a family sets it.
    bool attention_bias; // the file must have biases for queries, keys and values
    bool output_bias;    // and for attention's output
    bool feed_forward_bias;
    bool head_norms; // each query and key head is normed
    bool attention_gate;
    bool needs_tokens; // no row may bring an embedding instead
    DeltaShape delta;
    bool sigmoid_delta_gate;
    bool several_streams; // make up the residual
    int block_budget;     // the blocks of tokens that a row attends to, where attention is sparse
} Config;

// Reads a dense transformer whose layers all keep pages. `rotary_share` is the part of a head that turns if
// the file does not say.
void config_read(Settings *settings, double rotary_share, Config *config);

// The same where experts take the place of the feed-forward block. A family that has a shared one reads its
// size.
void config_read_mixture(Settings *settings, double rotary_share, Config *config);

// ---- The parts of those, for a family that is put together otherwise ----

// Zeroes the rest, and reads the vocabulary, the hidden size, the count of layers and the norms' epsilon.
void config_read_body(Settings *settings, Config *config);

AttentionShape config_read_attention(Settings *settings, int hidden_size);
int config_read_head_size(Settings *settings, Key key, int fallback);

// `used` is the setting for how many experts a row takes.
ExpertShape config_read_experts(Settings *settings, Key used, int hidden_size);

// Refuses any other value. The setting may be absent.
void config_require(Settings *settings, Key key, int value);

// Refuses any activation but SiLU.
void config_require_silu(Settings *settings, Key key);

// Reads a number of heads that must be a multiple of `group_count`.
int config_read_grouped_heads(Settings *settings, Key key, int group_count);

// Reads a size of activations, which must be whole blocks.
int config_read_width(Settings *settings, Key key);
int config_check_width(Settings *settings, Key key, int width);
