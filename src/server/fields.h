// Reading a request's JSON. An error names the field.
//
// A field that is absent or null is no error, and leaves `*value` as it was: set the default first.
#pragma once

#include <stdint.h>

#include "base/json.h"

bool field_flag(const Json *object, const char *key, bool *value, Error *error);
bool field_integer(const Json *object, const char *key, int minimum, int maximum, int *value, Error *error);
bool field_real(const Json *object, const char *key, double minimum, double maximum, float *value,
                Error *error);

// What these two give is borrowed from `object`.
bool field_text(const Json *object, const char *key, const char **value, Error *error);
bool field_of_type(const Json *object, const char *key, json_type type, Json **value, Error *error);

// The member, borrowed; an error if it is absent.
Json *field_required(const Json *object, const char *key, json_type type, Error *error);
const char *field_required_text(const Json *object, const char *key, Error *error);

typedef bool ItemReader(Json *item, void *target, Error *error);

// Reads each object of an array that may be absent. An error says which it was.
bool field_each(const Json *object, const char *key, ItemReader *read, void *target, Error *error);

// A field that would change the reply in a way that Dunlin cannot.
typedef struct UnmetField {
    const char *key;
    const char *harmless; // compact JSON for the value that asks for nothing; NULL if there is none
} UnmetField;

// Refuses the first of `fields` that asks for something. The table ends with a zeroed entry.
bool fields_refuse_unmet(const Json *object, const UnmetField *fields, Error *error);
