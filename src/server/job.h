// The life of one request:
//
//     socket thread   admit         claim a model            submit          events to bytes, reply
//     a worker              parse                 render,
//                                                 tokenize
//     the engine                                                    tokens
//
// A job frees itself once its reply has ended and neither a worker nor the engine holds it. That may be some
// time after its client has left.
#pragma once

#include "server/desk.h"

// Sees to it that the request is answered.
void desk_take(Desk *desk, struct evhttp_request *request);

// Ends every job soon with a refusal, and refuses all that come later.
void desk_close(Desk *desk);
