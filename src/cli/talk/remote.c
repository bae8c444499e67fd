#include "cli/talk/remote.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"

static const char DATA[] = "data: ";

typedef struct Reception {
    const Connection *connection;
    Speech *speech;
    bool done;
    Error fault;
} Reception;

static double real_in(const Json *object, const char *key) {
    return json_object_get_double(json_member(object, key));
}

static void pass_on(Json *text, void (*show)(Speech *, const char *, size_t), Speech *speech) {
    if (json_object_get_string_len(text) > 0) {
        show(speech, json_object_get_string(text), (size_t)json_object_get_string_len(text));
    }
}

static void take_chunk(Reception *reception, const Json *chunk) {
    Tally *tally = &reception->speech->tally;
    const Json *choice = status_item(chunk, "choices", 0);
    const Json *delta = json_member(choice, "delta");
    pass_on(json_member(delta, "reasoning_content"), speech_think, reception->speech);
    pass_on(delta != NULL ? json_member(delta, "content") : json_member(choice, "text"), speech_say,
            reception->speech);
    tally->cut_off |= json_member_is(choice, "finish_reason", "length");

    const Json *usage = json_member(chunk, "usage");
    const Json *timings = json_member(chunk, "timings");
    if (usage != NULL) {
        tally->prompt_tokens = (int)status_number(usage, "prompt_tokens");
        tally->reply_tokens = (int)status_number(usage, "completion_tokens");
        tally->reused_tokens = (int)status_number(timings, "cache_n");
        tally->prompt_speed = real_in(timings, "prompt_per_second");
        tally->reply_speed = real_in(timings, "predicted_per_second");
    }
    const char *failure = json_member_text(json_member(chunk, "error"), "message");
    if (failure != NULL) {
        bool is_ours = json_member_is(json_member(chunk, "error"), "type", "invalid_request_error");
        error_write(&reception->fault, is_ours ? ERROR_INVALID : ERROR_SYSTEM, "%s", failure);
    }
}

static void take_line(Reception *reception, const char *line) {
    if (!text_starts_with(line, DATA)) {
        return;
    }
    const char *data = line + strlen(DATA);
    Json *chunk = NULL;
    if (strcmp(data, "[DONE]") == 0) {
        reception->done = true;
    } else if (json_parse(data, strlen(data), &chunk, &reception->fault)) {
        take_chunk(reception, chunk);
    }
    json_object_put(chunk);
}

// The status does not say who sent a request. This one is as old as the speech.
static const Json *find_own_request(const Reception *reception, const Json *status) {
    double age = clock_seconds() - reception->speech->started;
    const Json *own = NULL;
    const Json *model = NULL;
    for (size_t place = 0; (model = status_item(status, "models", place)) != NULL; place++) {
        const Json *request = NULL;
        for (size_t index = 0; (request = status_item(model, "requests", index)) != NULL; index++) {
            bool is_nearer = own == NULL || fabs(real_in(request, "elapsed_s") - age) <
                                                fabs(real_in(own, "elapsed_s") - age);
            own = is_nearer && json_member_is(model, "name", reception->connection->name) ? request : own;
        }
    }
    return own;
}

static void show_progress(const Reception *reception) {
    Json *status = client_status(&reception->connection->client, &(Error){0});
    const Json *request = find_own_request(reception, status);
    if (request != NULL && !json_member_is(request, "state", "writing")) {
        speech_show_progress(reception->speech, (int)status_number(request, "read_tokens"),
                             (int)status_number(request, "prompt_tokens"), real_in(request, "prompt_left_s"));
    }
    json_object_put(status);
}

static bool on_wake(void *context, Buffer *reply) {
    Reception *reception = context;
    size_t start = 0;
    for (char *end; start < reply->length && (end = strchr(reply->data + start, '\n')) != NULL;) {
        *end = '\0';
        take_line(reception, reply->data + start);
        start = (size_t)(end - reply->data) + 1;
    }
    buffer_drop_front(reply, start);
    if (!reception->done && speech_wants_progress(reception->speech)) {
        show_progress(reception);
    }
    // To hang up is to cancel.
    return speech_is_wanted(reception->speech) && reception->fault.kind == ERROR_NONE;
}

bool remote_answer(const Connection *connection, const char *path, const Buffer *request, Speech *speech,
                   Error *error) {
    Reception reception = {.connection = connection, .speech = speech};
    ClientCall call = {.path = path, .body = request, .on_wake = on_wake, .context = &reception};
    Buffer reply = {0};
    speech_begin(speech, NULL);
    bool called = client_call(&connection->client, &call, &reply, error);
    speech_end(speech);
    buffer_free(&reply);
    if (called && reception.fault.kind != ERROR_NONE) {
        *error = reception.fault;
        return false;
    }
    return called && (reception.done || !speech_is_wanted(speech) ||
                      error_set(error, ERROR_SYSTEM, "the server's reply broke off (see 'dunlin logs')"));
}
