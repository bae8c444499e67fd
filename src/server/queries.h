// The requests that are answered without running the model.
#pragma once

#include "server/dialect.h"

// Everything is borrowed.
typedef struct Query {
    const ServedModel *model;
    Json *body;   // an object
    Order *order; // an empty one, for a query that needs a prompt
} Query;

// Each appends its answer, as JSON: a text's tokens, or a conversation's prompt.
bool query_tokens(const Query *query, Buffer *out, Error *error);
bool query_prompt(const Query *query, Buffer *out, Error *error);

// How many tokens the prompt has, for Anthropic's Messages and for OpenAI's Responses.
bool query_message_tokens(const Query *query, Buffer *out, Error *error);
bool query_response_tokens(const Query *query, Buffer *out, Error *error);
