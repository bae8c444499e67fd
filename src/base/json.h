// JSON, by way of json-c. All parsing goes through here, because json-c alone lets malformed text through.
#pragma once

#include <json.h>
#include <stddef.h>

#include "base/error.h"

// JSON's null is the NULL pointer. Values are counted: the owner lets go with json_object_put.
typedef struct json_object Json;

enum {
    JSON_MAX_DEPTH = 128
};

// Parses one strict JSON document, after an optional byte order mark. The caller owns `*value`.
// Refuses what json-c would change in silence: integers beyond 64 bits, and keys that hold a NUL.
bool json_parse(const char *text, size_t length, Json **value, Error *error);

// The same for a file that must hold an object. The caller owns it. Errors name the path. Here an integer
// beyond 64 bits is read as a real number.
Json *json_read_object(const char *path, Error *error);

// Compact text, borrowed from `value` until it next changes or is written. NULL if memory ran out.
const char *json_text(Json *value, size_t *length);

// A member, borrowed; NULL if `object` is not an object, or the member is absent or null.
Json *json_member(const Json *object, const char *key);

// A member's text, borrowed; NULL unless it is a string.
const char *json_member_text(const Json *object, const char *key);

bool json_member_is(const Json *object, const char *key, const char *text);

// An array's length; 0 for anything else.
size_t json_length(const Json *array);

bool json_is_number(const Json *value);

// Each hands a newly made `value` over to the container, and lets go of it on failure. A NULL container or
// value counts as memory that ran out, so that calls can be chained and checked once.
bool json_adopt(Json *object, const char *key, Json *value);
bool json_adopt_item(Json *array, Json *value);

// Sets each member of `source`, which may be NULL, in `object`; the two then share those values.
bool json_share_members(Json *object, const Json *source);
