// The HTTP server. The thread that calls server_run owns every socket.
#pragma once

#include "server/access.h"
#include "server/roster.h"

// Everything is borrowed for the server's life.
typedef struct ServerOptions {
    const char *host; // "localhost" or an IP address
    int port;         // 0: any that is free
    AccessRules access;
    Logger logger; // gets a line for each reply and refusal; its `write` is not NULL

    const char *const *sources; // of the models to load at the start, while requests are answered with 503
    int source_count;
    ModelLoader *load;
    int idle_seconds;  // a model that nobody has used for so long is unloaded; 0: never
    int drain_seconds; // how long requests may go on once the server is told to stop

    // `url` is "http://127.0.0.1:8080". The first runs once the port is taken, may be NULL, and may end the
    // server by failing. The second runs once requests are served.
    bool (*on_listen)(void *context, const char *url, Error *error);
    void (*on_ready)(void *context, const char *url);
    void *context;
} ServerOptions;

// Takes the port, loads the models, and serves until SIGINT or SIGTERM. Then it lets the requests in progress
// end, unless a second signal comes, and saves the caches. False if it could not start, or if the device
// failed: a server that can answer nothing does not linger.
bool server_run(const ServerOptions *options, Error *error);
