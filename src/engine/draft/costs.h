// What one more generated row adds to a step's time, learnt from the steps as they run.
//
// A step's time drifts with the length of its sequences and with the machine's other work. So only the ratio
// of two steps in a row is taken as evidence, and it is shared among the rows by which they differ.
#pragma once

#include "models/model.h"

enum {
    COSTS_MOST_ROWS = 64
};

typedef struct StepCosts {
    double rises[COSTS_MOST_ROWS + 1]; // [n]: log(time of n rows / time of n - 1), never negative
    int last_rows;
    int last_runs; // 0 if the last step is no ground for comparison
    double last_seconds;
    double row_seconds; // of a step of one row, lately; 0 until there has been a step
} StepCosts;

// A first estimate for a model, from the weights that each further row adds and the arithmetic that it takes.
StepCosts costs_start(const ModelDescription *model, bool on_gpu);

// The share of a model's weights that a step of one row reads: 1, unless it has experts.
double costs_row_share(const ModelDescription *model);

// The time of a step of `rows` rows, where that of one row is 1.
double costs_of(const StepCosts *costs, int rows);

// For a step of generated rows alone.
void costs_record(StepCosts *costs, int runs, int rows, double seconds);

// For any other step.
void costs_interrupt(StepCosts *costs);
