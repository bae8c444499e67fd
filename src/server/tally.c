#include "server/tally.h"

#include <math.h>

const double HISTOGRAM_BOUNDS[HISTOGRAM_BUCKETS] = {0.01, 0.025, 0.05, 0.1, 0.25, 0.5,     1,
                                                    2.5,  5,     15,   60,  300,  INFINITY};

void tally_outcome(Tally *tally, const char *route, int status) {
    int at = 0;
    while (at < tally->outcome_count &&
           (tally->outcomes[at].route != route || tally->outcomes[at].status != status)) {
        at++;
    }
    if (at == tally->outcome_count && at < TALLY_MOST_OUTCOMES) {
        tally->outcomes[tally->outcome_count++] = (Outcome){.route = route, .status = status};
    }
    if (at < tally->outcome_count) {
        tally->outcomes[at].count++;
    }
}

static void observe(Histogram *histogram, double milliseconds) {
    double seconds = milliseconds / 1000;
    histogram->sum += seconds;
    for (int i = 0; i < HISTOGRAM_BUCKETS; i++) {
        histogram->counts[i] += seconds <= HISTOGRAM_BOUNDS[i];
    }
}

void tally_timings(Tally *tally, const Timings *timings) {
    if (timings->predicted_n > 0) {
        observe(&tally->queue, timings->queue_ms);
        observe(&tally->first_token, timings->queue_ms + timings->prompt_ms);
        observe(&tally->whole, timings->queue_ms + timings->prompt_ms + timings->predicted_ms);
    }
}
