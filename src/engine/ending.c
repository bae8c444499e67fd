#include <stdio.h>

#include "engine/engine.h"

static void describe_limit(const Reuse *reuse, char *text, size_t size) {
    switch (reuse->limit) {
    case REUSE_WHOLE:
        (void)snprintf(text, size, "the whole prompt was known");
        break;
    case REUSE_NEW:
        (void)snprintf(text, size, "the rest is new");
        break;
    case REUSE_DIVERGED:
        (void)snprintf(text, size, "it differs from the cache at token %d", reuse->matched);
        break;
    case REUSE_NO_STATE:
        (void)snprintf(text, size, "%d match, but no later state was saved", reuse->matched);
        break;
    case REUSE_DAMAGED:
        (void)snprintf(text, size, "the next entry on disk was damaged");
        break;
    case REUSE_DECLINED:
        (void)snprintf(text, size, "the request asked for none");
        break;
    }
}

static void describe_guesses(const Timings *timings, char *text, size_t size) {
    int length = snprintf(text, size, " (kept %d of %d guesses", timings->draft_n_accepted, timings->draft_n);
    if (timings->plain_ms > 0) {
        (void)snprintf(text + length, size - (size_t)length, "; %d plain steps at %.1f/s)", timings->plain_n,
                       timings->plain_n * 1000.0 / timings->plain_ms);
    } else {
        (void)snprintf(text + length, size - (size_t)length, ")");
    }
}

void ending_describe(const Ending *ending, char *line, size_t size) {
    static const char *const sources[] = {
        [REUSE_NONE] = "", [REUSE_MEMORY] = " from memory", [REUSE_DISK] = " from disk"};
    static const char *const reasons[] = {[END_STOP] = "stop",
                                          [END_LENGTH] = "length",
                                          [END_CANCELLED] = "cancelled",
                                          [END_FAILED] = "failed: "};
    const Timings *timings = &ending->timings;
    char limit[80] = "";
    describe_limit(&ending->reuse, limit, sizeof limit);
    char speed[32] = "";
    if (timings->predicted_ms > 0) {
        (void)snprintf(speed, sizeof speed, " at %.1f/s",
                       (timings->predicted_n - 1) * 1000.0 / timings->predicted_ms);
    }
    char guesses[96] = "";
    if (timings->draft_n > 0) {
        describe_guesses(timings, guesses, sizeof guesses);
    }
    (void)snprintf(line, size, "reused %d tokens%s (%s), read %d in %.0f ms, wrote %d%s%s, %s%s",
                   timings->cache_n, sources[ending->reuse.source], limit, timings->prompt_n,
                   timings->prompt_ms, timings->predicted_n, speed, guesses, reasons[ending->reason],
                   ending->reason == END_FAILED ? ending->error.message : "");
}
