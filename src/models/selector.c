#include "models/selector.h"

#include <stdlib.h>

#include "models/dflash_config.h"

static const TensorRole ROLE_PROJECTION = {"candidate_selector.hidden_projection", .gguf = "selector_hidden",
                                           .outside_layers = true};
static const TensorRole ROLE_PREDECESSORS = {"candidate_selector.predecessor_codebook",
                                             .gguf = "selector_predecessor", .outside_layers = true};
static const TensorRole ROLE_SUCCESSORS = {"candidate_selector.successor_codebook",
                                           .gguf = "selector_successor", .outside_layers = true};

Selector selector_load(Loader *loader, int rank) {
    const Config *config = loader->config;
    Selector selector = {.backend = loader->backend};
    selector.projection = load_matrix(loader, &ROLE_PROJECTION, rank, config->hidden_size);
    selector.predecessors = load_host_matrix(loader, &ROLE_PREDECESSORS, config->vocabulary, rank);
    selector.successors = load_host_matrix(loader, &ROLE_SUCCESSORS, config->vocabulary, rank);
    selector.projected = load_rows(loader, ROWS_OUTPUTS, rank);
    selector.read = load_host_outputs(loader, selector.projected);
    return selector;
}

void selector_free(Selector *selector) {
    free((void *)selector->predecessors.data);
    free((void *)selector->successors.data);
    free(selector->read);
}

void selector_run(const Selector *selector, const Rows *hidden, Norm norm) {
    MatmulOp project = {
        .input = hidden,
        .norm = norm,
        .part_count = 1,
        .parts = {{.matrix = selector->projection, .output = selector->projected}},
    };
    selector->backend->ops->matmul(selector->backend, &project);
}

bool selector_read(Selector *selector, int output_count, Error *error) {
    Backend *backend = selector->backend;
    return backend->ops->read_rows(backend, selector->projected, 0, output_count, selector->read, error);
}

void selector_score(const Selector *selector, int output, int32_t before, Candidates *candidates) {
    int rank = selector->projected->width;
    const float *projected = selector->read + (size_t)output * (size_t)rank;
    float link[DFLASH_MOST_RANK];
    weights_decode_row(&selector->predecessors, before, link);
    for (int at = 0; at < rank; at++) {
        link[at] *= projected[at];
    }
    for (int index = 0; index < candidates->count; index++) {
        float successor[DFLASH_MOST_RANK];
        weights_decode_row(&selector->successors, candidates->tokens[index], successor);
        float fit = 0;
        for (int at = 0; at < rank; at++) {
            fit += link[at] * successor[at];
        }
        candidates->scores[index] += fit;
    }
}
