#include "cli/compare/stopwatch.h"

#include <string.h>

#include "base/clock.h"
#include "base/thread.h"

enum {
    MOST_LAPS = 4
};

static bool says_something(const Json *delta) {
    static const char *const TEXTS[] = {"content", "reasoning_content", "reasoning", NULL};
    for (const char *const *key = TEXTS; *key != NULL; key++) {
        if (json_object_get_string_len(json_member(delta, *key)) > 0) {
            return true;
        }
    }
    return json_length(json_member(delta, "tool_calls")) > 0;
}

static void take_event(Lap *lap, const char *data, size_t length, double now) {
    Json *chunk = NULL;
    (void)json_parse(data, length, &chunk, &(Error){0}); // the last is "[DONE]"
    const Json *choice = status_item(chunk, "choices", 0);
    // A reply's only token may be one that a server holds back, or hides.
    if (says_something(json_member(choice, "delta")) || json_member(choice, "finish_reason") != NULL) {
        lap->first = lap->first > 0 ? lap->first : now;
        lap->last = now;
    }
    if (json_member(chunk, "usage") != NULL) {
        lap->tokens = (int)status_number(json_member(chunk, "usage"), "completion_tokens");
    }
    if (json_member(chunk, "error") != NULL) {
        error_write(&lap->error, ERROR_SYSTEM, "%s", json_object_get_string(json_member(chunk, "error")));
    }
    json_object_put(chunk);
}

static bool take_lines(void *context, Buffer *reply) {
    double now = clock_seconds();
    const char *line = buffer_text(reply);
    for (const char *end = strchr(line, '\n'); end != NULL; line = end + 1, end = strchr(line, '\n')) {
        if (text_starts_with(line, "data:")) {
            take_event(context, line + strlen("data:"), (size_t)(end - line) - strlen("data:"), now);
        }
    }
    buffer_drop_front(reply, (size_t)(line - buffer_text(reply)));
    return true;
}

static void *run_lap(void *context) {
    Lap *lap = context;
    ClientCall call = {
        .path = "/v1/chat/completions", .body = &lap->request, .on_wake = take_lines, .context = lap};
    Buffer reply = {0};
    lap->sent = clock_seconds();
    if (buffer_check(&lap->request, &lap->error) &&
        client_call(&lap->rival->client, &call, &reply, &lap->error) && lap->error.kind == ERROR_NONE &&
        (lap->first == 0 || lap->tokens == 0)) {
        error_write(&lap->error, ERROR_UNSUPPORTED, "it streamed no reply with a count of its tokens");
    }
    buffer_free(&reply);
    return NULL;
}

bool stopwatch_run(Lap *laps, int count, Error *error) {
    pthread_t threads[MOST_LAPS];
    int started = 0;
    while (started < count && thread_start(&threads[started], run_lap, &laps[started], error)) {
        started++;
    }
    bool is_sound = started == count;
    for (int index = 0; index < started; index++) {
        pthread_join(threads[index], NULL);
        if (laps[index].error.kind != ERROR_NONE) {
            *error = laps[index].error;
            is_sound = false;
        }
    }
    return is_sound;
}
