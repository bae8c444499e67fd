// The blocks of a transformer that reads its whole input at once, be that text, a picture or sound. The model
// puts its layer norms before or after them, and gives its tensors' names.
//
// Such a model remembers nothing from one step to the next, so one store of pages serves all of its layers.
#pragma once

#include "models/encoders/source.h"
#include "models/settings.h"

// One of the two kinds of GELU, by `hidden_act`.
Activation encoder_read_activation(Settings *settings, const char *usual);

// Heads that share `hidden_size` equally, by their count.
AttentionShape encoder_read_heads(Settings *settings, Key key, int hidden_size);

typedef struct EncoderShape {
    int hidden_size;
    int feed_forward_size;
    AttentionShape attention;
    float epsilon;
    Activation activation;
} EncoderShape;

// What the layers share: the stream, and the rows that a block needs only while it runs.
typedef struct EncoderStream {
    Backend *backend;
    EncoderShape shape;
    Rope rope;    // zero unless the model sets it
    Store *pages; // the model's to set
    Rows *hidden;
    Rows *normed; // an operand
    Rows *query;
    Rows *key;
    Rows *value;
    Rows *attended;
    Rows *widened; // NULL if the matmul itself activates, which needs a step of prompt rows
    Rows *activated;
} EncoderStream;

EncoderStream encoder_stream_load(Source *source, EncoderShape shape);

typedef struct LayerNorm {
    Norm norm;
    const Vector *bias;
} LayerNorm;

LayerNorm layer_norm_load(Source *source, const char *name, const EncoderShape *shape);

// output = norm(hidden). The output may be the hidden rows themselves.
void layer_norm_run(const LayerNorm *norm, const EncoderStream *stream, Rows *output);

typedef struct EncoderNames {
    const char *query; // without a key, one matrix of the queries', the keys' and the values' rows
    const char *key;
    const char *value;
    const char *output;
    const char *attention_norm;
    const char *up;
    const char *down;
    const char *feed_forward_norm;
} EncoderNames;

typedef struct EncoderLayer {
    Linear query;
    Linear key;
    Linear value;
    Linear output;
    LayerNorm attention_norm;
    Linear up;
    Linear down;
    LayerNorm feed_forward_norm;
} EncoderLayer;

EncoderLayer encoder_layer_load(Source *source, const EncoderNames *names, const EncoderShape *shape);

// hidden += attention(input), and hidden += down(activation(up(input))). The input may be the hidden rows.
void encoder_attend(const EncoderLayer *layer, const EncoderStream *stream, const Rows *input);
void encoder_feed_forward(const EncoderLayer *layer, const EncoderStream *stream, const Rows *input);

// Both of those, each after its norm.
void encoder_layer_run(const EncoderLayer *layer, const EncoderStream *stream);
