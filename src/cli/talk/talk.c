#include "cli/talk/talk.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"
#include "cli/home.h"
#include "cli/talk/nearby.h"
#include "cli/talk/remote.h"
#include "cli/terminal.h"
#include "server/form.h"
#include "server/wire.h"

static const FlagGroup REPLY_GROUP[] = {{.flags = reply_flags}, {0}};

// ---- Opening ----

// A sandbox may have no network at all. Connecting a datagram socket to itself finds out, and sends nothing.
static bool has_loopback(void) {
    struct sockaddr_in own = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *address = (struct sockaddr *)&own;
    socklen_t size = sizeof own;
    int probe = socket(AF_INET, SOCK_DGRAM, 0);
    if (probe < 0) {
        return false;
    }
    bool is_reachable = bind(probe, address, size) == 0 && getsockname(probe, address, &size) == 0 &&
                        connect(probe, address, size) == 0;
    close(probe);
    return is_reachable;
}

static bool connect_to_server(Talk *talk, Error *error) {
    const TalkOptions *options = &talk->options;
    Wish wish = {
        .model = options->model, .listen = options->listen, .given = &talk->server_flags, .any_port = true};
    Connection *connection = &talk->connection;
    connection_close(connection);
    if (!background_connect(&wish, connection, error)) {
        return false;
    }
    const Json *model = connection->model;
    talk->has_template = json_object_get_boolean(json_member(model, "chat"));
    for (Purpose purpose = PURPOSE_TRANSCRIBE; purpose <= PURPOSE_DRAW; purpose++) {
        talk->purpose =
            json_member_is(model, "purpose", purpose_words(purpose)->name) ? purpose : talk->purpose;
    }
    if (connection->is_new) {
        terminal_say("The model stays loaded in the background: 'dunlin stop' frees its memory.");
    } else {
        const char *backend = json_member_text(model, "backend");
        model_introduce(connection->name, backend != NULL ? backend : "?", connection->context,
                        json_object_get_boolean(json_member(model, "seeded")),
                        talk->has_template || talk->purpose != PURPOSE_GENERATE);
    }
    return true;
}

// Flags for replies go with each request, so that they need no server of their own. Those of the settings
// file are the server's too, because it reads that file itself.
static void choose_server_flags(Talk *talk) {
    const FlagList *given = talk->options.given;
    for (const GivenFlag *flag = given->items; flag < given->items + given->count; flag++) {
        if (flag->from_settings || flags_group_of(REPLY_GROUP, flag->flag) == NULL) {
            talk->server_flags.items[talk->server_flags.count++] = *flag;
        }
    }
}

bool talk_open(Talk *talk, const TalkOptions *options, Error *error) {
    *talk = (Talk){.options = *options};
    const GivenFlag *effort = flag_list_find(options->given, "--reasoning-effort");
    (void)snprintf(talk->effort, sizeof talk->effort, "%s", effort != NULL ? effort->text : "");
    wire_open_array(&talk->messages, NULL);
    if (!options->foreground && has_loopback() && home_is_writable()) {
        choose_server_flags(talk);
        return connect_to_server(talk, error);
    }
    return background_make_room(error) && talk_open_nearby(talk, error);
}

bool talk_open_nearby(Talk *talk, Error *error) {
    ModelOptions model = *talk->options.model;
    model.allows_specialists = true;
    talk->nearby = model_open_for_replies(&model, talk->options.reply, error);
    if (talk->nearby == NULL) {
        return false;
    }
    talk->has_template = talk->nearby->template != NULL;
    talk->purpose = engine_facts(talk->nearby->engine)->recipe.purpose;
    return true;
}

void talk_close(Talk *talk) {
    served_model_free(talk->nearby);
    connection_close(&talk->connection);
    buffer_free(&talk->messages);
    buffer_free(&talk->attachments);
}

// ---- Asking ----

// The API calls each number what its flag does: --top-k is top_k.
static void write_number(const Flag *flag, const ReplyFlags *values, Buffer *out) {
    const void *target = (const char *)values + flag->offset;
    char value[32];
    if (flag->read == flag_read_size) {
        (void)snprintf(value, sizeof value, "%zu", *(const size_t *)target);
    } else if (flag->read == flag_read_optional_real || flag->read == flag_read_optional_integer) {
        (void)snprintf(value, sizeof value, "%.17g", ((const OptionalNumber *)target)->value);
    } else {
        return;
    }
    char field[48];
    (void)snprintf(field, sizeof field, "%s", flag->name + strlen("--"));
    for (char *dash = strchr(field, '-'); dash != NULL; dash = strchr(dash, '-')) {
        *dash = '_';
    }
    wire_json(out, field, value, strlen(value));
}

static void open_request(const Talk *talk, Buffer *out) {
    wire_open_object(out, NULL);
    wire_text(out, "model", talk->connection.name);
    wire_flag(out, "stream", true);
    wire_open_object(out, "stream_options");
    wire_flag(out, "include_usage", true);
    wire_close_object(out);
    for (const Flag *flag = reply_flags; flag->name != NULL; flag++) {
        if (flag_list_find(talk->options.given, flag->name) != NULL) {
            write_number(flag, talk->options.reply, out);
        }
    }
}

static void report(const Talk *talk, const Tally *tally) {
    int context =
        talk->nearby != NULL ? engine_facts(talk->nearby->engine)->context : talk->connection.context;
    terminal_set_faint(stderr, true);
    if (tally->cut_off) {
        bool is_full = tally->prompt_tokens + tally->reply_tokens >= context;
        terminal_say("The reply was cut off: %s.",
                     is_full ? "the context is full" : "it reached --max-tokens");
    }
    if (talk->options.show_timings) {
        terminal_say("prompt %d tokens (%d reused) at %.0f/s, reply %d tokens at %.1f/s",
                     tally->prompt_tokens, tally->reused_tokens, tally->prompt_speed, tally->reply_tokens,
                     tally->reply_speed);
    }
    terminal_set_faint(stderr, false);
}

// Closes and frees the request.
static bool ask(Talk *talk, const Dialect *dialect, const char *path, Buffer *request, Speech *speech,
                Error *error) {
    wire_close_object(request);
    bool answered = buffer_check(request, error) &&
                    (talk->nearby != NULL ? nearby_answer(talk->nearby, dialect, request, speech, error)
                                          : remote_answer(&talk->connection, path, request, speech, error));
    buffer_free(request);
    if (answered && speech->fault.kind != ERROR_NONE) {
        *error = speech->fault;
        return false;
    }
    if (answered && !speech_was_interrupted()) {
        report(talk, &speech->tally);
    }
    return answered;
}

static void write_with_attachments(Talk *talk, const char *text, size_t length) {
    Buffer *out = &talk->messages;
    wire_json(out, "content", talk->attachments.data, talk->attachments.length);
    wire_open_object(out, NULL);
    wire_text(out, "type", "text");
    wire_bytes(out, "text", text, length);
    wire_close_object(out);
    wire_close_array(out);
    buffer_free(&talk->attachments);
}

static void add_message(Talk *talk, const char *role, const char *text, size_t length,
                        const Buffer *thinking) {
    wire_open_object(&talk->messages, NULL);
    wire_text(&talk->messages, "role", role);
    if (talk->attachments.length > 0 && strcmp(role, "user") == 0) {
        write_with_attachments(talk, text, length);
    } else {
        wire_bytes(&talk->messages, "content", text, length);
    }
    if (thinking->length > 0) {
        wire_bytes(&talk->messages, "reasoning_content", thinking->data, thinking->length);
    }
    wire_close_object(&talk->messages);
}

void talk_add_message(Talk *talk, const char *role, const char *text, size_t length) {
    add_message(talk, role, text, length, &(Buffer){0});
}

bool talk_answer(Talk *talk, Error *error) {
    // A chat outlives `dunlin stop`.
    bool is_served = talk->nearby != NULL || instance_is_alive(&talk->connection.instance);
    if (!buffer_check(&talk->messages, error) || (!is_served && !connect_to_server(talk, error))) {
        return false;
    }
    Buffer request = {0};
    open_request(talk, &request);
    wire_text(&request, "reasoning_effort", talk->effort[0] != '\0' ? talk->effort : NULL);
    wire_json(&request, "messages", talk->messages.data, talk->messages.length);
    wire_close_array(&request);
    Speech speech = {0};
    bool answered = ask(talk, &chat_completions_dialect, "/v1/chat/completions", &request, &speech, error) &&
                    buffer_check(&speech.text, error) && buffer_check(&speech.thinking, error);
    if (answered) {
        add_message(talk, "assistant", buffer_text(&speech.text), speech.text.length, &speech.thinking);
    }
    speech_free(&speech);
    return answered;
}

bool talk_complete(Talk *talk, const Buffer *prompt, Error *error) {
    Buffer request = {0};
    open_request(talk, &request);
    wire_bytes(&request, "prompt", prompt->data, prompt->length);
    Speech speech = {0};
    bool completed = ask(talk, &completions_dialect, "/v1/completions", &request, &speech, error);
    speech_free(&speech);
    return completed;
}

bool talk_use_service(const Talk *talk, const Service *service, const ClientCall *call, Buffer *reply,
                      Error *error) {
    const ServedModel *model = talk->nearby;
    if (model == NULL) {
        return client_call(&talk->connection.client, call, reply, error);
    }
    Errand *errand = memory_allocate(1, service->size, error);
    if (errand == NULL) {
        return false;
    }
    Json *fields = NULL;
    bool answered =
        (service->takes_form ? form_parse(call->content_type, call->body, &fields, error)
                             : json_parse(call->body->data, call->body->length, &fields, error)) &&
        service->read(model, fields, errand, error) && engine_run_errand(model->engine, errand, error) &&
        service->write(model, errand, &(Delivery){.body = reply}, error);
    service->clear(errand);
    free(errand);
    json_object_put(fields);
    return answered;
}
