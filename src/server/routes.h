// Every path that the server answers.
#pragma once

#include "server/dialect.h"
#include "server/queries.h"
#include "server/reports.h"
#include "server/service.h"

typedef struct Route {
    const char *method;
    const char *path;       // but for "/", one that ends in a slash stands for all that lie below it
    const Dialect *dialect; // words the refusals, and the answer unless there is a `query` or a `report`
    bool (*query)(const Query *query, Buffer *out, Error *error);
    const Service *service;
    Report *report;
    const char *content_type; // of a report that is not JSON
    bool lists_disk;          // the report needs the models that are on disk
    bool any_purpose;         // the query needs only a tokenizer
    bool open;                // needs no key
    bool always;              // is answered while the server starts and stops too
} Route;

// NULL if there is none.
const Route *route_find(const char *path);

// What a model must be for, to answer the route.
Purpose route_purpose(const Route *route);

// Fails unless the model can answer the route, and says where it is served.
bool route_check_model(const Route *route, const ServedModel *model, Error *error);

// Refuses a request that has no route, which is then NULL, or has the wrong method or key.
bool route_check_request(const Route *route, const AccessRules *access, Exchange *exchange, Refusal *refusal);
