// A back end wants each of the three matrices with its experts one below the other. Files have them so, or
// with each expert's gate and up in one tensor, or with a tensor for each expert.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "models/loader_internal.h"

typedef enum Arrangement {
    STACKED, // [expert, output, input]
    FUSED,   // the same, but gate and up share [expert, gate's outputs and then up's, input]
    APART,   // the expert's number comes before each ending
} Arrangement;

typedef enum Part {
    PART_GATE,
    PART_UP,
    PART_DOWN,
    PART_COUNT,
} Part;

typedef struct Layout {
    Arrangement arrangement;
    const char *stem;
    const char *endings[PART_COUNT];
} Layout;

static const Layout GGUF_LAYOUTS[] = {
    {STACKED, "ffn_", {"gate_exps.weight", "up_exps.weight", "down_exps.weight"}},
    {FUSED, "ffn_", {"gate_up_exps.weight", "gate_up_exps.weight", "down_exps.weight"}},
    {0},
};

static const Layout SAFETENSORS_LAYOUTS[] = {
    {FUSED, "mlp.experts.", {"gate_up_proj", "gate_up_proj", "down_proj"}},
    {APART, "mlp.experts.", {"gate_proj.weight", "up_proj.weight", "down_proj.weight"}},
    {STACKED, "mlp.switch_mlp.", {"gate_proj.weight", "up_proj.weight", "down_proj.weight"}},
    {FUSED, "experts.", {"gate_up_proj", "gate_up_proj", "down_proj"}},
    {STACKED, "experts.switch_glu.", {"gate_proj.weight", "up_proj.weight", "down_proj.weight"}},
    {0},
};

static Name part_name(const Loader *loader, const Layout *layout, Part part, int expert) {
    char ending[48];
    snprintf(ending, sizeof ending, "%d.%s", expert, layout->endings[part]);
    return loader_layer_name(loader, layout->stem,
                             layout->arrangement == APART ? ending : layout->endings[part]);
}

// The one that fits best, so that an error names the very tensor that is missing.
static const Layout *find_layout(const Loader *loader) {
    const Layout *layouts = loader->gguf ? GGUF_LAYOUTS : SAFETENSORS_LAYOUTS;
    const Layout *best = layouts;
    int most_found = 0;
    for (const Layout *layout = layouts; layout->stem; layout++) {
        int found = 0;
        for (Part part = 0; part < PART_COUNT; part++) {
            found += checkpoint_find(loader->checkpoint, part_name(loader, layout, part, 0).text) != NULL;
        }
        if (found > most_found) {
            most_found = found;
            best = layout;
        }
    }
    return best;
}

// Where one expert's rows of a matrix lie.
typedef struct Source {
    const Tensor *tensor;
    int first_row;
} Source;

static bool can_join(Loader *loader, const Tensor *tensor, const Tensor *first) {
    if (tensor && first && (tensor->weights.type != first->weights.type || tensor->weights.scales)) {
        error_write(loader->error, ERROR_UNSUPPORTED,
                    "the tensor %s has a type in which it cannot join the layer's other experts",
                    tensor->name);
        loader->failed = true;
    }
    return tensor && !loader->failed;
}

// Takes `rows` rows from each source.
static const Matrix *stack(Loader *loader, const Source *sources, int count, int rows) {
    if (!sources[0].tensor || !loader->backend) {
        return NULL;
    }
    Weights whole = sources[0].tensor->weights;
    size_t row_size = weight_bytes(whole.type, (size_t)whole.columns);
    size_t size = (size_t)rows * row_size;
    uint8_t *bytes = made(loader, memory_allocate((size_t)count, size, loader->error));
    if (!bytes) {
        return NULL;
    }
    for (int expert = 0; expert < count; expert++) {
        Weights piece = sources[expert].tensor->weights;
        piece.data = (const uint8_t *)piece.data + (size_t)sources[expert].first_row * row_size;
        piece.rows = rows;
        memcpy(bytes + (size_t)expert * size, piece.data, size);
        checkpoint_release(loader->checkpoint, &piece);
    }
    whole.data = bytes;
    whole.rows = count * rows;
    const Matrix *matrix = loader_place(loader, &whole, NULL);
    free(bytes);
    return matrix;
}

static const Matrix *load_part(Loader *loader, const Layout *layout, Part part, int rows, int columns) {
    int count = loader->config->experts.count;
    if (layout->arrangement != APART) {
        Name name = part_name(loader, layout, part, 0);
        const Tensor *tensor = loader_take(loader, name.text, (Shape){3, {count, rows, columns}});
        return tensor && loader->backend ? loader_place(loader, &tensor->weights, NULL) : NULL;
    }
    Source sources[MOST_EXPERTS] = {0};
    for (int expert = 0; expert < count; expert++) {
        Name name = part_name(loader, layout, part, expert);
        sources[expert].tensor = loader_take(loader, name.text, (Shape){2, {rows, columns}});
        if (!can_join(loader, sources[expert].tensor, sources[0].tensor)) {
            return NULL;
        }
    }
    return stack(loader, sources, count, rows);
}

static const Matrix *load_half(Loader *loader, const Tensor *fused, Part part) {
    ExpertShape shape = loader->config->experts;
    Source sources[MOST_EXPERTS] = {0};
    for (int expert = 0; expert < shape.count; expert++) {
        sources[expert] = (Source){fused, (2 * expert + (int)part) * shape.width};
    }
    return can_join(loader, fused, fused) ? stack(loader, sources, shape.count, shape.width) : NULL;
}

Experts load_experts(Loader *loader) {
    ExpertShape shape = loader->config->experts;
    const Layout *layout = find_layout(loader);
    size_t size_before = loader->weight_size;
    Experts experts;
    if (layout->arrangement == FUSED) {
        const Tensor *fused = loader_take(loader, part_name(loader, layout, PART_GATE, 0).text,
                                          (Shape){3, {shape.count, 2 * shape.width, shape.hidden_size}});
        experts.gate = load_half(loader, fused, PART_GATE);
        experts.up = load_half(loader, fused, PART_UP);
    } else {
        experts.gate = load_part(loader, layout, PART_GATE, shape.width, shape.hidden_size);
        experts.up = load_part(loader, layout, PART_UP, shape.width, shape.hidden_size);
    }
    experts.down = load_part(loader, layout, PART_DOWN, shape.hidden_size, shape.width);
    loader->expert_size += loader->weight_size - size_before;
    return experts;
}

Routing *load_routing(Loader *loader) {
    Backend *backend = loader->backend;
    if (loader->failed || !backend) {
        return NULL;
    }
    return made(loader, backend->ops->create_routing(backend, loader->config->experts, loader->error));
}
