#include "models/hybrid.h"

// ---- Running ----

void delta_net_recall(const DeltaNet *net, const DeltaRows *rows, const Stream *stream, Store *states) {
    DeltaOp recall = {
        .shape = stream->config->delta,
        .tiled_heads = rows->tiled_heads,
        .sigmoid_gate = stream->config->sigmoid_delta_gate,
        .mixed = rows->mixed,
        .gate = rows->gate,
        .decay = rows->decay,
        .strength = rows->strength,
        .taps = net->taps,
        .decay_rate = net->decay_rate,
        .decay_bias = net->decay_bias,
        .output_norm = net->output_norm,
        .states = states,
        .output = rows->recalled,
    };
    stream->backend->ops->delta(stream->backend, &recall);
}

void delta_net_run(const DeltaNet *net, const DeltaRows *rows, const Stream *stream, Store *states) {
    Backend *backend = stream->backend;
    MatmulOp inputs = {
        .input = stream_input(stream),
        .norm = net->norm,
        .mode = MATMUL_STORE,
        .part_count = 4,
        .parts = {{.matrix = net->mixed, .output = rows->mixed},
                  {.matrix = net->gate, .output = rows->gate},
                  {.matrix = net->decay, .output = rows->decay},
                  {.matrix = net->strength, .output = rows->strength}},
    };
    backend->ops->matmul(backend, &inputs);
    delta_net_recall(net, rows, stream, states);
    stream_add(stream, net->output, rows->recalled);
}

// ---- Loading ----

static int value_width(DeltaShape shape) {
    return shape.value_heads * shape.head_size;
}

static int mixed_width(DeltaShape shape) {
    return 2 * shape.key_heads * shape.head_size + value_width(shape);
}

DeltaNet delta_net_load(Loader *loader) {
    int hidden = loader->config->hidden_size;
    DeltaShape shape = loader->config->delta;
    DeltaNet net = {.norm = block_norm_load(loader, &ROLE_MIXER_NORM)};
    net.mixed = load_matrix(loader, &ROLE_DELTA_MIXED, mixed_width(shape), hidden);
    net.gate = load_matrix(loader, &ROLE_DELTA_GATE, value_width(shape), hidden);
    net.decay = load_matrix(loader, &ROLE_DELTA_DECAY, shape.value_heads, hidden);
    net.strength = load_matrix(loader, &ROLE_DELTA_STRENGTH, shape.value_heads, hidden);
    net.taps = load_taps(loader, &ROLE_DELTA_TAPS, mixed_width(shape));
    net.decay_rate = load_vector(loader, &ROLE_DELTA_DECAY_RATE, shape.value_heads);
    net.decay_bias = load_vector(loader, &ROLE_DELTA_DECAY_BIAS, shape.value_heads);
    net.output_norm = load_norm(loader, &ROLE_DELTA_NORM, shape.head_size);
    net.output = load_linear(loader, &ROLE_DELTA_OUTPUT, hidden, value_width(shape), false);
    return net;
}

DeltaRows delta_rows_load(Loader *loader) {
    DeltaShape shape = loader->config->delta;
    DeltaRows rows = {.tiled_heads = loader->tiled_heads};
    rows.mixed = load_rows(loader, ROWS_VALUES, mixed_width(shape));
    rows.gate = load_rows(loader, ROWS_VALUES, value_width(shape));
    rows.decay = load_rows(loader, ROWS_VALUES, shape.value_heads);
    rows.strength = load_rows(loader, ROWS_VALUES, shape.value_heads);
    rows.recalled = load_rows(loader, ROWS_OPERAND, value_width(shape));
    return rows;
}

// ---- Settings ----

static const double ROTARY_SHARE = 0.25;

static DeltaShape read_delta_shape(Settings *settings) {
    Key value_heads = KEY("linear_num_value_heads", "ssm.time_step_rank");
    Key key_size = KEY("linear_key_head_dim", "ssm.state_size");
    Key value_size = KEY("linear_value_head_dim", NULL);
    Key taps = KEY("linear_conv_kernel_dim", "ssm.conv_kernel");

    DeltaShape shape;
    shape.key_heads =
        settings_integer(settings, KEY("linear_num_key_heads", "ssm.group_count"), 1, MAX_HEADS);
    shape.value_heads = config_read_grouped_heads(settings, value_heads, shape.key_heads);
    shape.head_size = settings_integer(settings, key_size, 1, 1024);
    if (shape.head_size != 32 && shape.head_size != 64 && shape.head_size != 128) {
        settings_refuse(settings, key_size, ERROR_UNSUPPORTED, "is %d, and Dunlin runs 32, 64 and 128",
                        shape.head_size);
    }
    if (settings_integer_or(settings, value_size, shape.head_size, 1, 1024) != shape.head_size) {
        settings_refuse(settings, value_size, ERROR_UNSUPPORTED, "differs from the keys' size");
    }
    config_require(settings, taps, DELTA_TAPS);
    return shape;
}

// A list of the layers, where there is one, overrules the interval.
static void read_layer_kinds(Settings *settings, Config *config) {
    static const char *const KINDS[] = {"full_attention", "linear_attention", "indexed_attention", NULL};
    Key every = KEY("full_attention_interval", "full_attention_interval");
    int interval = settings_integer_or(settings, every, 4, 1, MODEL_MAX_LAYERS);
    int recurrent[MODEL_MAX_LAYERS];
    for (int layer = 0; layer < config->layer_count; layer++) {
        recurrent[layer] = (layer + 1) % interval != 0;
    }
    settings_choices(settings, KEY("layer_types", "attention.recurrent_layers"), KINDS, recurrent,
                     config->layer_count);
    for (int layer = 0; layer < config->layer_count; layer++) {
        if (recurrent[layer] == 1) {
            config->layers[layer] = (LayerMemory){.kind = STORE_STATES, .delta = config->delta};
        }
    }
}

static void configure_mixers(Settings *settings, Config *config) {
    config->head_norms = true;
    config->attention_gate = true;
    config->attention_bias = settings_flag_or(settings, KEY("attention_bias", NULL), false);
    config->output_bias = config->attention_bias;
    config->delta = read_delta_shape(settings);
    read_layer_kinds(settings, config);

    int sections[POSITION_AXES] = {11, 11, 10};
    settings_integers(settings, KEY("mrope_section", "rope.dimension_sections"), ROTARY_MAX_PAIRS, sections,
                      POSITION_AXES);
    rotary_interleave_axes(&config->rotary, sections);
}

void hybrid_configure_dense(Settings *settings, Config *config) {
    config_read(settings, ROTARY_SHARE, config);
    configure_mixers(settings, config);
}

void hybrid_configure_mixture(Settings *settings, Config *config) {
    config_read_mixture(settings, ROTARY_SHARE, config);
    configure_mixers(settings, config);
    config->feed_forward_size = config_read_width(
        settings, KEY("shared_expert_intermediate_size", "expert_shared_feed_forward_length"));
}
