// The HTTP server. The thread that calls server_run owns every socket.
#pragma once

#include "server/access.h"
#include "server/order.h"

// Everything is borrowed for the server's life.
typedef struct ServerOptions {
    const char *host; // "localhost" or an IP address
    int port;         // 0: any that is free
    AccessRules access;
    Logger logger; // gets a line for each reply and refusal; its `write` is not NULL

    // Runs on another thread, while requests are answered with 503. The server owns the result.
    ServedModel *(*load)(void *context, Error *error);
    // Runs once requests are served. `url` is "http://127.0.0.1:8080".
    void (*on_ready)(void *context, const char *url);
    void *context;
} ServerOptions;

// Takes the port, loads the model, and serves until SIGINT or SIGTERM. False if it could not start, or if the
// device failed: a server that can answer nothing does not linger.
bool server_run(const ServerOptions *options, Error *error);
