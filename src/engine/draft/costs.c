#include "engine/draft/costs.h"

#include "base/numbers.h"

// The first estimates are hopeful: a width that is thought too cheap is tried and corrected, and one too dear
// is not. Neighbouring tokens like the same experts, so a row picks only so many of its own by chance.
static const double PROCESSOR_ROW_COST = 0.08;
static const double GPU_ROW_COST = 0.015;
static const double FRESH_EXPERTS = 0.6;
static const double LEARNING_RATE = 0.2;
static const double LARGEST_SURPRISE = 0.4; // a step that something else held up teaches no more than this

// The share of the weights that a step of `rows` rows reads. Each row brings experts of its own.
static double share_read(const ModelDescription *model, int rows) {
    ExpertShape experts = model->experts;
    if (experts.count == 0) {
        return 1;
    }
    double all = 3.0 * experts.count * experts.width * experts.hidden_size * model->layer_count;
    double used = (double)experts.used / experts.count;
    double idle = (1 - used) * pow(1 - FRESH_EXPERTS * used, rows - 1);
    return 1 - idle * fmin(all / (double)model->parameter_count, 1);
}

double costs_row_share(const ModelDescription *model) {
    return share_read(model, 1);
}

static double estimate(const ModelDescription *model, bool on_gpu, int rows) {
    return share_read(model, rows) / share_read(model, 1) +
           (on_gpu ? GPU_ROW_COST : PROCESSOR_ROW_COST) * (rows - 1);
}

StepCosts costs_start(const ModelDescription *model, bool on_gpu) {
    StepCosts costs = {0};
    for (int rows = 2; rows <= COSTS_MOST_ROWS; rows++) {
        costs.rises[rows] = log(estimate(model, on_gpu, rows) / estimate(model, on_gpu, rows - 1));
    }
    return costs;
}

static double rise_between(const StepCosts *costs, int fewer, int more) {
    double rise = 0;
    for (int rows = fewer + 1; rows <= min_int(more, COSTS_MOST_ROWS); rows++) {
        rise += costs->rises[rows];
    }
    return rise;
}

double costs_of(const StepCosts *costs, int rows) {
    return exp(rise_between(costs, 1, rows));
}

static void learn(StepCosts *costs, int fewer, int more, double rise) {
    double surprise = rise - rise_between(costs, fewer, more);
    double share = LEARNING_RATE * fmin(fmax(surprise, -LARGEST_SURPRISE), LARGEST_SURPRISE) / (more - fewer);
    for (int rows = fewer + 1; rows <= min_int(more, COSTS_MOST_ROWS); rows++) {
        costs->rises[rows] = fmax(costs->rises[rows] + share, 0);
    }
}

void costs_record(StepCosts *costs, int runs, int rows, double seconds) {
    seconds = fmax(seconds, 1e-9);
    if (runs == costs->last_runs && rows > costs->last_rows) {
        learn(costs, costs->last_rows, rows, log(seconds / costs->last_seconds));
    } else if (runs == costs->last_runs && rows < costs->last_rows) {
        learn(costs, rows, costs->last_rows, log(costs->last_seconds / seconds));
    }
    costs->last_rows = rows;
    costs->last_runs = runs;
    costs->last_seconds = seconds;
    double row_seconds = seconds / costs_of(costs, rows);
    costs->row_seconds += (row_seconds - costs->row_seconds) * (costs->row_seconds > 0 ? LEARNING_RATE : 1);
}

void costs_interrupt(StepCosts *costs) {
    costs->last_runs = 0;
}
