// OpenAI's Responses: POST /v1/responses.
//
// Models know only plain functions. So a tool in a namespace is shown as NAMESPACE__NAME, and a custom tool,
// which takes raw text, as a function of one string.
#pragma once

#include "server/dialect.h"

#define RESPONSES_CUSTOM_ARGUMENT "input"

// Its Dialect.read.
bool responses_read_request(const ServedModel *model, Json *body, Order *order, Error *error);

// `tools`, `tool_choice` and `parallel_tool_calls`.
bool responses_read_tools(const Json *body, Order *order, Error *error);

// The name that the model knows a tool by, which the caller frees. `group` may be NULL.
char *responses_join_name(const char *group, const char *name, Error *error);

// A tool as the client declared it. The names are borrowed.
typedef struct ToolOrigin {
    const char *group; // its namespace, or NULL
    const char *name;
    bool custom;
} ToolOrigin;

// A name that the model made up is a plain function's.
ToolOrigin responses_tool_origin(const Order *order, const char *joined_name);

typedef enum ItemStage {
    ITEM_ADDED, // it holds no text yet
    ITEM_DONE,
} ItemStage;

// The output item that stands for the reply's block of that index.
void responses_write_item(const Answer *answer, int index, ItemStage stage, const char *key, Buffer *out);

// The pieces of an item that events repeat: its id, the one part of a message or of reasoning, and its text,
// arguments or input.
void responses_write_item_id(const Answer *answer, int index, const char *key, Buffer *out);
void responses_write_part(const Answer *answer, const Block *block, ItemStage stage, const char *key,
                          Buffer *out);
void responses_write_text(const Answer *answer, const Block *block, const char *key, Buffer *out);

bool responses_is_custom_call(const Answer *answer, const Block *block);
