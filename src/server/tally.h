// What a server counts of its replies, for /metrics. A zeroed Tally has counted nothing.
#pragma once

#include "engine/request.h"

enum {
    TALLY_MOST_OUTCOMES = 192, // more than routes times the statuses that each can give
    HISTOGRAM_BUCKETS = 13,
};

// The replies of one route that had one status.
typedef struct Outcome {
    const char *route; // static
    int status;
    int64_t count;
} Outcome;

typedef struct Histogram {
    int64_t counts[HISTOGRAM_BUCKETS]; // each of all that are at most its bound; the last has none
    double sum;
} Histogram;

typedef struct Tally {
    Outcome outcomes[TALLY_MOST_OUTCOMES];
    int outcome_count;
    Histogram queue;       // until the engine began
    Histogram first_token; // the wait in the queue included
    Histogram whole;       // until the last token
} Tally;

// In seconds.
extern const double HISTOGRAM_BOUNDS[HISTOGRAM_BUCKETS];

void tally_outcome(Tally *tally, const char *route, int status);
void tally_timings(Tally *tally, const Timings *timings);
