#include "server/server.h"

#include <arpa/inet.h>
#include <errno.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <event2/thread.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"
#include "server/job.h"

enum {
    MAX_BODY_SIZE = 32 << 20,
    ARCHIVE_BYTES = 64 << 20,
    MAX_HEADERS_SIZE = 64 << 10,
    CALLBACKS_BETWEEN_POLLS = 16,
    PAUSE_MICROSECONDS = 50 * 1000,
};

static const int STOP_SIGNALS[] = {SIGINT, SIGTERM};
static const struct timeval PAUSE = {.tv_usec = PAUSE_MICROSECONDS};

typedef struct Server {
    const ServerOptions *options;
    char url[80];
    struct evhttp *http;
    struct event *signals[COUNT_OF(STOP_SIGNALS)];
    struct event *engine_check;
    Task loading;
    ServedModel *model;
    Desk desk;
    Error error; // why the server ended, unless it was asked to
} Server;

// ---- Stopping ----

// The pause lets the last replies reach their sockets.
static void exit_if_idle(Server *server) {
    if (server->desk.job_count == 0) {
        event_base_loopexit(server->desk.loop, &PAUSE);
    }
}

static void stop(Server *server) {
    // With their handlers gone, a second signal ends the process at once.
    for (size_t i = 0; i < COUNT_OF(server->signals); i++) {
        event_del(server->signals[i]);
    }
    event_del(server->engine_check);
    desk_close(&server->desk);
    exit_if_idle(server);
}

static void on_signal(evutil_socket_t number, short what, void *server) {
    (void)number;
    (void)what;
    stop(server);
}

static void on_job_end(void *context) {
    Server *server = context;
    if (server->desk.closing) {
        exit_if_idle(server);
    }
}

// The device can fail with no request in progress, as while the cache is saved.
static void check_engine(evutil_socket_t socket, short what, void *context) {
    (void)socket;
    (void)what;
    Server *server = context;
    if (engine_load(server->model->engine).failed) {
        error_write(&server->error, ERROR_SYSTEM, "the device has failed, so the server stops");
        stop(server);
    }
}

// ---- Loading ----

static void load(void *context) {
    Server *server = context;
    Error error = {0};
    server->model = server->options->load(server->options->context, &error);
    if (server->model != NULL) {
        server->model->archive = archive_create(ARCHIVE_BYTES, &error);
    }
    if (server->model == NULL || server->model->archive == NULL) {
        served_model_free(server->model);
        server->model = NULL;
        server->error = error;
    }
}

// Until now a signal ends the process where it stands, which a long download calls for.
static void on_loaded(evutil_socket_t socket, short what, void *context) {
    (void)socket;
    (void)what;
    Server *server = context;
    if (server->model == NULL) {
        stop(server);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(server->signals); i++) {
        event_add(server->signals[i], NULL);
    }
    event_add(server->engine_check, &(struct timeval){.tv_sec = 1});
    server->desk.model = server->model;
    server->options->on_ready(server->options->context, server->url);
}

// ---- Listening ----

typedef union Address {
    struct sockaddr any;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
} Address;

// `host` is a numeric address. Returns the size of the form that it takes.
static socklen_t make_address(const char *host, int port, Address *address) {
    memset(address, 0, sizeof *address);
    if (inet_pton(AF_INET, host, &address->four.sin_addr) == 1) {
        address->four.sin_family = AF_INET;
        address->four.sin_port = htons((uint16_t)port);
        return sizeof address->four;
    }
    inet_pton(AF_INET6, host, &address->six.sin6_addr);
    address->six.sin6_family = AF_INET6;
    address->six.sin6_port = htons((uint16_t)port);
    return sizeof address->six;
}

static void resume_accepting(evutil_socket_t socket, short what, void *listener) {
    (void)socket;
    (void)what;
    evconnlistener_enable(listener);
}

// With no descriptor left, the waiting connection would wake the loop again at once, for ever.
static void pause_accepting(struct evconnlistener *listener, void *http) {
    (void)http;
    if (event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume_accepting, listener,
                        &PAUSE) == 0) {
        evconnlistener_disable(listener);
    }
}

static bool report_bind_failure(const char *host, int port, Error *error) {
    if (errno == EADDRINUSE) {
        return error_set(error, ERROR_SYSTEM, "port %d is taken: stop what listens there, or use --port",
                         port);
    }
    return error_from_errno(error, "cannot listen on %s, port %d", host, port);
}

static bool start_listening(Server *server, Error *error) {
    const char *host = server->options->host;
    host = strcasecmp(host, "localhost") == 0 ? "127.0.0.1" : host;
    if (!access_is_address(host)) {
        return error_set(error, ERROR_INVALID,
                         "cannot listen on '%s': --host takes an IP address or localhost", host);
    }
    Address address;
    socklen_t size = make_address(host, server->options->port, &address);
    struct evconnlistener *listener = evconnlistener_new_bind(
        server->desk.loop, NULL, NULL, LEV_OPT_REUSEABLE | LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC,
        SOMAXCONN, &address.any, (int)size);
    if (listener == NULL) {
        return report_bind_failure(host, server->options->port, error);
    }
    if (evhttp_bind_listener(server->http, listener) == NULL) {
        evconnlistener_free(listener);
        return error_out_of_memory(error);
    }
    evconnlistener_set_error_cb(listener, pause_accepting);
    // Connections inherit this. Without it a token can wait 40 ms for the last one's acknowledgement.
    int socket = evconnlistener_get_fd(listener);
    if (setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) != 0 ||
        getsockname(socket, &address.any, &size) != 0) {
        return report_bind_failure(host, server->options->port, error);
    }
    if (address.any.sa_family == AF_INET) {
        (void)snprintf(server->url, sizeof server->url, "http://%s:%d", host, ntohs(address.four.sin_port));
    } else {
        (void)snprintf(server->url, sizeof server->url, "http://[%s]:%d", host, ntohs(address.six.sin6_port));
    }
    return true;
}

// ---- Setting up ----

static void on_request(struct evhttp_request *request, void *desk) {
    desk_take(desk, request);
}

static void configure_http(struct evhttp *http, Desk *desk) {
    evhttp_set_gencb(http, on_request, desk);
    evhttp_set_allowed_methods(http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD | EVHTTP_REQ_POST | EVHTTP_REQ_PUT |
                                         EVHTTP_REQ_PATCH | EVHTTP_REQ_DELETE | EVHTTP_REQ_OPTIONS);
    evhttp_set_default_content_type(http, "application/json");
    evhttp_set_max_body_size(http, MAX_BODY_SIZE);
    evhttp_set_max_headers_size(http, MAX_HEADERS_SIZE);
    evhttp_set_timeout(http, EXCHANGE_PATIENCE_SECONDS);
    // A client that sends too much gets to read its 413, instead of a reset.
    evhttp_set_flags(http, EVHTTP_SERVER_LINGERING_CLOSE);
}

// Left to itself, libevent looks at no socket or timer while the engine keeps an event active.
static struct event_base *create_loop(void) {
    struct event_config *config = evthread_use_pthreads() == 0 ? event_config_new() : NULL;
    if (config == NULL) {
        return NULL;
    }
    event_config_set_max_dispatch_interval(config, NULL, CALLBACKS_BETWEEN_POLLS, 0);
    struct event_base *loop = event_base_new_with_config(config);
    event_config_free(config);
    return loop;
}

static bool create_events(Server *server, Error *error) {
    struct event_base *loop = create_loop();
    if (loop == NULL) {
        return error_set(error, ERROR_SYSTEM, "cannot start the event loop");
    }
    server->desk.loop = loop;
    server->http = evhttp_new(loop);
    server->loading =
        (Task){.work = load, .context = server, .done = event_new(loop, -1, 0, on_loaded, server)};
    server->engine_check = event_new(loop, -1, EV_PERSIST, check_engine, server);
    bool created = server->http != NULL && server->engine_check != NULL && server->loading.done != NULL;
    for (size_t i = 0; i < COUNT_OF(server->signals); i++) {
        server->signals[i] = evsignal_new(loop, STOP_SIGNALS[i], on_signal, server);
        created &= server->signals[i] != NULL;
    }
    return created || error_out_of_memory(error);
}

static bool serve(Server *server, Error *error) {
    configure_http(server->http, &server->desk);
    if (!start_listening(server, error)) {
        return false;
    }
    server->desk.workers = workers_start(error);
    if (server->desk.workers == NULL) {
        return false;
    }
    workers_submit(server->desk.workers, &server->loading);
    if (event_base_dispatch(server->desk.loop) != 0) {
        return error_set(error, ERROR_SYSTEM, "the event loop failed");
    }
    *error = server->error;
    return error->kind == ERROR_NONE;
}

static void dismantle(Server *server) {
    if (server->http != NULL) {
        evhttp_free(server->http);
    }
    workers_stop(server->desk.workers);
    served_model_free(server->model);
    for (size_t i = 0; i < COUNT_OF(server->signals); i++) {
        if (server->signals[i] != NULL) {
            event_free(server->signals[i]);
        }
    }
    if (server->engine_check != NULL) {
        event_free(server->engine_check);
    }
    if (server->loading.done != NULL) {
        event_free(server->loading.done);
    }
    if (server->desk.loop != NULL) {
        event_base_free(server->desk.loop);
    }
}

bool server_run(const ServerOptions *options, Error *error) {
    Server server = {.options = options};
    server.desk = (Desk){
        .access = &options->access,
        .logger = options->logger,
        .on_job_end = on_job_end,
        .context = &server,
    };
    bool served = create_events(&server, error) && serve(&server, error);
    dismantle(&server);
    return served;
}
