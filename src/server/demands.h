// The fields with which the dialects ask for JSON and for calls.
#pragma once

#include "server/order.h"

// Reads the member `key`, which may be absent: {"type": "text" | "json_object" | "json_schema", "schema":
// ...}. Chat Completions has the schema one level down, in `json_schema`.
bool demands_read_format(const Json *object, const char *key, Order *order, Error *error);

// OpenAI's `tool_choice`, in the form of Chat Completions or of Responses. `*wants_tools` is false for
// "none".
bool demands_read_choice(const Json *body, Order *order, bool *wants_tools, Error *error);

// Carries the `strict` of a dialect's `tool` over to the conversation's last.
bool demands_read_strict(const Json *tool, Conversation *conversation, Error *error);
