// Every path that the server answers.
#pragma once

#include "server/dialect.h"

// A request that is answered without running the model. Everything is borrowed.
typedef struct Query {
    const ServedModel *model;
    Json *body;       // an object; NULL for a GET
    const char *rest; // the decoded part of the path that follows the route's
} Query;

typedef struct Route {
    const char *method;
    const char *path;       // one that ends in a slash stands for all that lie below it
    const Dialect *dialect; // words the refusals, and the answer unless there is a `query`
    bool (*query)(const Query *query, Buffer *out, Error *error);
    bool open; // needs no key; so its query must be quick, and runs on the socket thread
} Route;

// NULL if there is none.
const Route *route_find(const char *path);
