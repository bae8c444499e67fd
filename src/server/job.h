// The life of one request:
//
//     socket thread   admit                  submit            events to bytes, reply
//     a worker              parse, render,
//                           tokenize
//     the engine                                     tokens
//
// A job frees itself once its reply has ended and neither a worker nor the engine holds it. That may be some
// time after its client has left.
#pragma once

#include "server/access.h"
#include "server/order.h"
#include "server/workers.h"

typedef struct Job Job;

// What the jobs of one server share. Socket thread only.
typedef struct Desk {
    struct event_base *loop;
    Workers *workers;
    const AccessRules *access;
    Logger logger;
    const ServedModel *model; // NULL while it loads
    bool closing;
    Job *jobs;
    int job_count;
    void (*on_job_end)(void *context);
    void *context;
} Desk;

// Sees to it that the request is answered.
void desk_take(Desk *desk, struct evhttp_request *request);

// Ends every job soon with a refusal, and refuses all that come later.
void desk_close(Desk *desk);
