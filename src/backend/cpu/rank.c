// The rank op. Each output's best logits are kept sorted while the rest pass by.
#include <float.h>

#include "backend/cpu/processor.h"
#include "base/numbers.h"

enum {
    STRETCH = 64 // logits are skipped this many at a time, when their largest is too small
};

typedef struct Ranking {
    const Kernels *kernels;
    const Rows *logits;
    Rows *best;
} Ranking;

// `best` has `count` logits and then their ids.
static void offer(float logit, int id, int count, float *best) {
    int place = count;
    for (; place > 0 && logit > best[place - 1]; place--) {
        if (place < count) {
            best[place] = best[place - 1];
            best[count + place] = best[count + place - 1];
        }
    }
    if (place < count) {
        best[place] = logit;
        best[count + place] = (float)id;
    }
}

static void rank_output(void *context, int output, int worker) {
    (void)worker;
    const Ranking *ranking = context;
    const float *logits = row_values(ranking->logits, output);
    float *best = row_values(ranking->best, output);
    int count = ranking->best->width / 2;
    for (int place = 0; place < count; place++) {
        best[place] = -INFINITY;
    }
    for (int first = 0; first < ranking->logits->width; first += STRETCH) {
        int end = min_int(first + STRETCH, ranking->logits->width);
        if (first > 0 && ranking->kernels->largest(logits + first, end - first) <= best[count - 1]) {
            continue;
        }
        for (int id = first; id < end; id++) {
            offer(fmaxf(logits[id], -FLT_MAX), id, count, best);
        }
    }
}

void cpu_rank(Backend *backend, const Rows *logits, Rows *best) {
    const Processor *processor = (const Processor *)backend;
    Ranking ranking = {&processor->kernels, logits, best};
    pool_run(backend->options.pool, processor->step->output_count, rank_output, &ranking);
}
