#include "server/job.h"

#include <event2/event.h>
#include <event2/http.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "server/entropy.h"
#include "server/routes.h"

enum {
    MAX_JOBS = 256,
    BEAT_SECONDS = 5,
};

struct Job {
    Desk *desk;
    Job *next;
    Exchange exchange;
    const Route *route; // NULL for an unknown path
    Error error;        // the first thing that went wrong
    Buffer out;         // bytes not yet sent

    // From workers_submit until `task.done`, these and the two above are the worker's.
    Task task;
    char *rest;
    Buffer body_text;
    Json *body;
    Order order;

    Generation *generations[ORDER_MAX_CHOICES];
    int generation_count;
    Answer answer;
    StreamPlace place;
    struct event *news;
    struct event *beat;
    bool streaming; // the headers have gone, so the status can no longer change
};

static bool has_failed(const Job *job) {
    return job->error.kind != ERROR_NONE;
}

static const Dialect *dialect_of(const Job *job) {
    return job->route != NULL ? job->route->dialect : &chat_completions_dialect;
}

static void say(const Job *job, const char *news) {
    char line[1024];
    (void)snprintf(line, sizeof line, "%s: %s%s", job->route->path, news,
                   job->exchange.request == NULL ? "; the client left" : "");
    job->desk->logger.write(job->desk->logger.context, line);
}

// ---- Ending ----

static void free_event(struct event *event) {
    if (event != NULL) {
        event_free(event);
    }
}

static void job_free(Job *job) {
    Desk *desk = job->desk;
    Job **link = &desk->jobs;
    while (*link != job) {
        link = &(*link)->next;
    }
    *link = job->next;
    desk->job_count--;

    for (int i = 0; i < job->generation_count; i++) {
        generation_free(job->generations[i]);
    }
    free_event(job->task.done);
    free_event(job->news);
    free_event(job->beat);
    order_free(&job->order);
    json_object_put(job->body);
    buffer_free(&job->body_text);
    buffer_free(&job->out);
    free(job->rest);
    free(job);
    desk->on_job_end(desk->context);
}

static void flush_stream(Job *job) {
    if (job->out.length > 0 || job->out.failed) {
        exchange_stream_send(&job->exchange, &job->out);
        buffer_truncate(&job->out, 0);
        evtimer_add(job->beat, &(struct timeval){.tv_sec = BEAT_SECONDS});
    }
}

// Sends the rest of `out` as the end of the reply, and frees the job.
static void conclude(Job *job, int status) {
    if (job->streaming) {
        flush_stream(job);
        exchange_stream_end(&job->exchange);
    } else {
        exchange_reply(&job->exchange, status, &job->out);
    }
    job_free(job);
}

static void refuse(Job *job, const Refusal *refusal) {
    // Clients poll the open routes, and probe for paths that other servers have.
    if (job->route != NULL && !job->route->open && job->exchange.request != NULL) {
        char line[sizeof refusal->error.message + 64];
        (void)snprintf(line, sizeof line, "%d: %s", refusal->status, refusal->error.message);
        say(job, line);
    }
    if (job->streaming) {
        dialect_of(job)->write_break(&job->answer, refusal, &job->out);
    } else {
        if (refusal->status == STATUS_UNAVAILABLE) {
            exchange_add_header(&job->exchange, "Retry-After", "1");
        }
        buffer_free(&job->out);
        dialect_of(job)->write_refusal(refusal, &job->out);
    }
    conclude(job, refusal->status);
}

static void fail(Job *job) {
    Refusal refusal = refusal_from_error(&job->error);
    refuse(job, &refusal);
}

static void cancel(void *context) {
    Job *job = context;
    for (int i = 0; i < job->generation_count; i++) {
        generation_cancel(job->generations[i]);
    }
}

static bool report_closing(Error *error) {
    return error_set(error, ERROR_BUSY, "the server is shutting down");
}

// ---- Generating ----

static void wake(void *context) {
    const Job *job = context;
    event_active(job->news, 0, 0);
}

static void on_reply_event(void *context, int choice, const ReplyEvent *event) {
    Job *job = context;
    if (job->streaming) {
        dialect_of(job)->write_event(&job->answer, choice, event, &job->out);
    }
}

// Every generation has finished.
static void finish(Job *job) {
    for (int i = 0; i < job->generation_count; i++) {
        const Reply *reply = job->answer.replies[i];
        char summary[512];
        ending_describe(&reply->ending, summary, sizeof summary);
        say(job, summary);
        if (reply->finish == FINISH_FAILED && !has_failed(job)) {
            job->error = reply->ending.error;
        } else if (reply->finish == FINISH_CANCELLED && !has_failed(job)) {
            // The only other cause is a client that has left, and will not hear this.
            report_closing(&job->error);
        }
    }
    const Dialect *dialect = dialect_of(job);
    if (has_failed(job) ||
        (dialect->keep != NULL && !dialect->keep(&job->answer, job->desk->model->archive, &job->error))) {
        fail(job);
        return;
    }
    (job->streaming ? dialect->write_end : dialect->write_whole)(&job->answer, &job->out);
    conclude(job, STATUS_OK);
}

static void on_news(evutil_socket_t socket, short what, void *context) {
    (void)socket;
    (void)what;
    Job *job = context;
    bool finished = true;
    for (int i = 0; i < job->generation_count; i++) {
        finished &= generation_advance(job->generations[i]);
    }
    if (finished) {
        finish(job);
    } else if (job->streaming) {
        flush_stream(job);
    }
}

static void on_beat(evutil_socket_t socket, short what, void *context) {
    (void)socket;
    (void)what;
    Job *job = context;
    dialect_of(job)->write_beat(&job->answer, &job->out);
    flush_stream(job);
}

static void start_stream(Job *job) {
    job->streaming = true;
    exchange_stream_start(&job->exchange);
    evtimer_add(job->beat, &(struct timeval){.tv_sec = BEAT_SECONDS});
    if (dialect_of(job)->write_start != NULL) {
        dialect_of(job)->write_start(&job->answer, &job->out);
    }
    flush_stream(job);
}

// No header is sent until the engine has accepted every choice, so that a refusal has a real status.
static void generate(Job *job) {
    const ServedModel *model = job->desk->model;
    job->answer =
        (Answer){.created = time(NULL), .model = model->name, .order = &job->order, .place = &job->place};
    GenerationHooks hooks = {.wake = wake, .event = on_reply_event, .context = job};
    bool started = entropy_fill_text(job->answer.id, sizeof job->answer.id, &job->error);
    for (int choice = 0; started && choice < job->order.choice_count; choice++) {
        job->generations[choice] = generation_start(model->engine, &job->order, choice, hooks, &job->error);
        started = job->generations[choice] != NULL;
        if (started) {
            job->answer.replies[job->generation_count++] = generation_reply(job->generations[choice]);
        }
    }
    if (!started) {
        cancel(job);
        wake(job);
    } else if (job->order.stream) {
        start_stream(job);
    }
}

// ---- Preparing ----

static bool parse_body(Job *job, Error *error) {
    bool parsed = buffer_check(&job->body_text, error) &&
                  json_parse(buffer_text(&job->body_text), job->body_text.length, &job->body, error);
    buffer_free(&job->body_text);
    return parsed && (json_object_is_type(job->body, json_type_object) ||
                      error_set(error, ERROR_INVALID, "the request's body must be a JSON object"));
}

static bool read_request(Job *job, Error *error) {
    const ServedModel *model = job->desk->model;
    if (strcmp(job->route->method, "POST") == 0 && !parse_body(job, error)) {
        return false;
    }
    if (job->route->query != NULL) {
        return job->route->query(&(Query){model, job->body, job->rest}, &job->out, error);
    }
    job->order = order_start(model);
    return job->route->dialect->read(model, job->body, &job->order, error);
}

static void prepare(void *context) {
    Job *job = context;
    Error error = {0};
    if (!read_request(job, &error)) {
        job->error = error;
    }
}

static void on_prepared(evutil_socket_t socket, short what, void *context) {
    (void)socket;
    (void)what;
    Job *job = context;
    if (job->desk->closing) {
        report_closing(&job->error);
    }
    if (has_failed(job)) {
        fail(job);
    } else if (job->route->query != NULL) {
        conclude(job, STATUS_OK);
    } else if (job->exchange.request == NULL) {
        say(job, "cancelled before it began");
        job_free(job);
    } else {
        generate(job);
    }
}

// ---- Admitting ----

static bool check_route(Job *job, Refusal *refusal) {
    Exchange *exchange = &job->exchange;
    const Route *route = job->route;
    if (route == NULL) {
        return refusal_set(refusal, STATUS_NOT_FOUND, "unknown_url", "nothing is served at '%.200s'",
                           exchange_path(exchange));
    }
    if (strcmp(exchange_method(exchange), route->method) != 0) {
        exchange_add_header(exchange, "Allow", route->method);
        return refusal_set(refusal, STATUS_WRONG_METHOD, "method_not_allowed", "%s takes %s requests",
                           route->path, route->method);
    }
    return route->open || access_check_key(job->desk->access, exchange, refusal);
}

static bool check_desk(const Desk *desk, const Route *route, Error *error) {
    if (desk->closing) {
        return report_closing(error);
    }
    if (desk->model == NULL) {
        return error_set(error, ERROR_BUSY, "the model is still loading");
    }
    return route->open || desk->job_count <= MAX_JOBS ||
           error_set(error, ERROR_BUSY, "%d requests are in progress already", MAX_JOBS);
}

// Takes from the request all that is needed later, when its client may be gone.
static bool equip(Job *job, Error *error) {
    struct event_base *loop = job->desk->loop;
    job->task = (Task){.work = prepare, .context = job, .done = event_new(loop, -1, 0, on_prepared, job)};
    job->news = event_new(loop, -1, 0, on_news, job);
    job->beat = evtimer_new(loop, on_beat, job);
    job->rest = evhttp_uridecode(exchange_path(&job->exchange) + strlen(job->route->path), false, NULL);
    exchange_take_body(&job->exchange, &job->body_text);
    return (job->task.done != NULL && job->news != NULL && job->beat != NULL && job->rest != NULL) ||
           error_out_of_memory(error);
}

static void admit(Job *job) {
    Refusal refusal;
    bool trusted = access_check_source(job->desk->access, &job->exchange, &refusal);
    if (trusted && strcmp(exchange_method(&job->exchange), "OPTIONS") == 0) {
        access_answer_preflight(&job->exchange);
        job_free(job);
    } else if (!trusted || !check_route(job, &refusal)) {
        refuse(job, &refusal);
    } else if (!check_desk(job->desk, job->route, &job->error) || !equip(job, &job->error)) {
        fail(job);
    } else if (job->route->open) {
        prepare(job);
        on_prepared(-1, 0, job);
    } else {
        workers_submit(job->desk->workers, &job->task);
    }
}

void desk_take(Desk *desk, struct evhttp_request *request) {
    Job *job = calloc(1, sizeof *job);
    if (job == NULL) {
        evhttp_send_error(request, STATUS_SERVER_ERROR, NULL);
        return;
    }
    job->desk = desk;
    job->next = desk->jobs;
    desk->jobs = job;
    desk->job_count++;
    exchange_begin(&job->exchange, request, cancel, job);
    job->route = route_find(exchange_path(&job->exchange));
    admit(job);
}

void desk_close(Desk *desk) {
    desk->closing = true;
    for (Job *job = desk->jobs; job != NULL; job = job->next) {
        cancel(job);
    }
}
