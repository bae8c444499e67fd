#include "server/fields.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

bool field_of_type(const Json *object, const char *key, json_type type, Json **value, Error *error) {
    Json *member = json_member(object, key);
    if (member == NULL) {
        return true;
    }
    if (!json_object_is_type(member, type)) {
        const char *name = json_type_to_name(type);
        return error_set(error, ERROR_INVALID, "'%s' must be %s %s", key,
                         strchr("aeiou", name[0]) != NULL ? "an" : "a", name);
    }
    *value = member;
    return true;
}

Json *field_required(const Json *object, const char *key, json_type type, Error *error) {
    Json *member = NULL;
    if (field_of_type(object, key, type, &member, error) && member == NULL) {
        error_write(error, ERROR_INVALID, "'%s' is required", key);
    }
    return member;
}

const char *field_required_text(const Json *object, const char *key, Error *error) {
    return json_object_get_string(field_required(object, key, json_type_string, error));
}

bool field_flag(const Json *object, const char *key, bool *value, Error *error) {
    Json *member = NULL;
    bool read = field_of_type(object, key, json_type_boolean, &member, error);
    if (member != NULL) {
        *value = json_object_get_boolean(member);
    }
    return read;
}

bool field_text(const Json *object, const char *key, const char **value, Error *error) {
    Json *member = NULL;
    bool read = field_of_type(object, key, json_type_string, &member, error);
    if (member != NULL) {
        *value = json_object_get_string(member);
    }
    return read;
}

// NaN, which is within no bounds, for anything but a number.
static double number_of(const Json *value) {
    return json_is_number(value) ? json_object_get_double(value) : NAN;
}

bool field_integer(const Json *object, const char *key, int minimum, int maximum, int *value, Error *error) {
    const Json *member = json_member(object, key);
    if (member == NULL) {
        return true;
    }
    double number = number_of(member);
    if (!(number >= minimum && number <= maximum && number == floor(number))) {
        return error_set(error, ERROR_INVALID, "'%s' must be a whole number from %d to %d", key, minimum,
                         maximum);
    }
    *value = (int)number;
    return true;
}

bool field_real(const Json *object, const char *key, double minimum, double maximum, float *value,
                Error *error) {
    const Json *member = json_member(object, key);
    if (member == NULL) {
        return true;
    }
    double number = number_of(member);
    if (!(number >= minimum && number <= maximum)) {
        return error_set(error, ERROR_INVALID, "'%s' must be a number from %g to %g", key, minimum, maximum);
    }
    *value = (float)number;
    return true;
}

bool field_each(const Json *object, const char *key, ItemReader *read, void *target, Error *error) {
    Json *items = NULL;
    if (!field_of_type(object, key, json_type_array, &items, error)) {
        return false;
    }
    for (size_t i = 0; i < json_length(items); i++) {
        Json *item = json_object_array_get_idx(items, i);
        if (!json_object_is_type(item, json_type_object)) {
            return error_set(error, ERROR_INVALID, "%s[%zu] must be an object", key, i);
        }
        if (!read(item, target, error)) {
            return error_prefix(error, "%s[%zu]", key, i);
        }
    }
    return true;
}

static bool is_harmless(Json *value, const char *harmless) {
    if (harmless == NULL) {
        return false;
    }
    if (json_is_number(value)) {
        char *end = NULL;
        return strtod(harmless, &end) == json_object_get_double(value) && *end == '\0';
    }
    const char *text = json_text(value, NULL);
    return text != NULL && strcmp(text, harmless) == 0;
}

bool fields_refuse_unmet(const Json *object, const UnmetField *fields, Error *error) {
    for (const UnmetField *field = fields; field->key != NULL; field++) {
        Json *value = json_member(object, field->key);
        if (value == NULL || is_harmless(value, field->harmless)) {
            continue;
        }
        if (field->harmless == NULL) {
            return error_set(error, ERROR_UNSUPPORTED, "'%s' is not supported", field->key);
        }
        return error_set(error, ERROR_UNSUPPORTED, "'%s' is not supported, except as %s", field->key,
                         field->harmless);
    }
    return true;
}
