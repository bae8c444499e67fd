// Arguments that a model wrote as bare text, turned into JSON by their tool's schema.
#pragma once

#include "base/buffer.h"
#include "base/json.h"

// A set of JSON types, as bits of json_type. An integer is also a number.
typedef unsigned TypeSet;

#define TYPE_SET(type) (1U << (type))

// The `function` of that name in a conversation's tools, borrowed, or NULL.
const Json *tool_find(const Json *tools, const char *name, size_t length);

// What an argument of `function`, which may be NULL, is allowed to be. Empty if its schema does not say.
TypeSet argument_types(const Json *function, const char *key);

// Appends `text` as the value that it spells, unless that is none or `types` prefers a string.
void argument_append(Buffer *json, const char *text, size_t length, TypeSet types);

// Appends `text` as it stands between the quotes of a JSON string.
void argument_append_escaped(Buffer *json, const char *text, size_t length);
