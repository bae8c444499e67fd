// Summing up the rounds of a benchmark.
#pragma once

#include <stdlib.h>

static inline int compare_doubles(const void *first, const void *second) {
    double difference = *(const double *)first - *(const double *)second;
    return (difference > 0) - (difference < 0);
}

static inline void sort_doubles(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, compare_doubles);
}

static inline double sorted_median(const double *sorted, int count) {
    return (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
}
