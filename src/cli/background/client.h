// Requests to a server. They never go through a proxy.
#pragma once

#include "base/buffer.h"
#include "base/json.h"

// All is borrowed.
typedef struct Client {
    const char *url;
    const char *key;
    const char *key_flag; // which flag gives the key; NULL for a server of this home
} Client;

typedef struct ClientCall {
    const char *path;
    const Buffer *body;       // JSON to POST, or NULL to GET
    const char *content_type; // NULL, or that of a body which is not JSON
    int patience;             // in seconds, for the whole call; 0: no limit

    // May be NULL. Runs whenever more has been added to `reply`, from which it may take, and several times a
    // second when nothing has. False ends the call, as a success.
    bool (*on_wake)(void *context, Buffer *reply);
    void *context;
} ClientCall;

// Appends the body of a successful reply to `reply`. A refusal becomes the error that caused it.
bool client_call(const Client *client, const ClientCall *call, Buffer *reply, Error *error);

// GET /status. The caller owns the result.
Json *client_status(const Client *client, Error *error);

// For reading it: the index of an array member's item, borrowed, or NULL past the end; and a member's number.
Json *status_item(const Json *object, const char *key, size_t index);
int64_t status_number(const Json *object, const char *key);
