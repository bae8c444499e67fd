#include "engine/draft/costs.h"

#include "base/numbers.h"

// Hopeful for a processor: a width that is thought too cheap is tried and corrected, and one too dear is not.
static const double FIRST_ROW_COST = 0.08;
static const double LEARNING_RATE = 0.2;
static const double LARGEST_SURPRISE = 0.4; // a step that something else held up teaches no more than this

StepCosts costs_start(void) {
    StepCosts costs = {0};
    for (int rows = 2; rows <= COSTS_MOST_ROWS; rows++) {
        costs.rises[rows] = log1p(FIRST_ROW_COST / (1 + FIRST_ROW_COST * (rows - 2)));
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
