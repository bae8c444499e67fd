#include "models/ranker.h"

#include <math.h>
#include <stdlib.h>

Ranker ranker_load(Loader *loader, const Matrix *head, Rows *logits, int candidate_count) {
    Ranker ranker = {.backend = loader->backend, .head = head, .logits = logits};
    ranker.best = load_rows(loader, ROWS_OUTPUTS, 2 * candidate_count);
    ranker.read = load_host_outputs(loader, ranker.best);
    return ranker;
}

void ranker_free(Ranker *ranker) {
    free(ranker->read);
}

void ranker_run(const Ranker *ranker, const Rows *hidden, Norm norm) {
    MatmulOp head = {
        .input = hidden,
        .norm = norm,
        .part_count = 1,
        .parts = {{.matrix = ranker->head, .output = ranker->logits}},
    };
    ranker->backend->ops->matmul(ranker->backend, &head);
    ranker->backend->ops->rank(ranker->backend, ranker->logits, ranker->best);
}

bool ranker_read(Ranker *ranker, int output_count, Error *error) {
    return ranker->backend->ops->read_rows(ranker->backend, ranker->best, 0, output_count, ranker->read,
                                           error);
}

Candidates ranker_candidates(const Ranker *ranker, int output) {
    int count = ranker->best->width / 2;
    const float *logits = ranker->read + (size_t)output * (size_t)ranker->best->width;
    const float *tokens = logits + count;
    Candidates candidates = {0};
    for (int index = 0; index < count; index++) {
        if (isfinite(logits[index]) && tokens[index] >= 0 && tokens[index] < (float)ranker->logits->width) {
            candidates.tokens[candidates.count] = (int32_t)tokens[index];
            candidates.scores[candidates.count++] = logits[index];
        }
    }
    return candidates;
}
