#include "chat/arguments.h"

#include <ctype.h>
#include <string.h>

#include "base/numbers.h"

enum {
    MAX_SCHEMA_VISITS = 256, // references may form cycles
    MAX_REFERENCE = 256,
};

typedef struct SchemaWalk {
    const Json *root;
    int visits;
} SchemaWalk;

static const char *const COMBINERS[] = {"anyOf", "oneOf", "allOf"};

const Json *tool_find(const Json *tools, const char *name, size_t length) {
    for (size_t i = 0; i < json_length(tools); i++) {
        const Json *function = json_member(json_object_array_get_idx(tools, i), "function");
        const char *known = json_member_text(function, "name");
        if (known != NULL && strlen(known) == length && memcmp(known, name, length) == 0) {
            return function;
        }
    }
    return NULL;
}

// The schema that `schema` refers to within the same tool, or NULL.
static const Json *follow_reference(const SchemaWalk *walk, const Json *schema) {
    const char *reference = json_member_text(schema, "$ref");
    Json *target = NULL;
    if (reference == NULL || reference[0] != '#' || strlen(reference) > MAX_REFERENCE ||
        json_pointer_get((Json *)walk->root, reference + 1, &target) != 0) {
        return NULL;
    }
    return target;
}

static TypeSet type_of_value(const Json *value) {
    return json_is_number(value) ? TYPE_SET(json_type_int) | TYPE_SET(json_type_double)
                                 : TYPE_SET(json_object_get_type(value));
}

static TypeSet type_named(Json *name) {
    static const struct {
        const char *name;
        TypeSet types;
    } TYPES[] = {
        {"string", TYPE_SET(json_type_string)},
        {"integer", TYPE_SET(json_type_int)},
        {"number", TYPE_SET(json_type_int) | TYPE_SET(json_type_double)},
        {"boolean", TYPE_SET(json_type_boolean)},
        {"null", TYPE_SET(json_type_null)},
        {"array", TYPE_SET(json_type_array)},
        {"object", TYPE_SET(json_type_object)},
    };
    for (size_t i = 0; i < COUNT_OF(TYPES) && json_object_is_type(name, json_type_string); i++) {
        if (strcmp(json_object_get_string(name), TYPES[i].name) == 0) {
            return TYPES[i].types;
        }
    }
    return 0;
}

static TypeSet own_types(const Json *schema) {
    Json *named = json_member(schema, "type");
    TypeSet types = type_named(named);
    for (size_t i = 0; i < json_length(named); i++) {
        types |= type_named(json_object_array_get_idx(named, i));
    }
    if (types != 0) {
        return types;
    }
    const Json *choices = json_member(schema, "enum");
    for (size_t i = 0; i < json_length(choices); i++) {
        types |= type_of_value(json_object_array_get_idx(choices, i));
    }
    const Json *constant = json_member(schema, "const");
    return constant != NULL ? type_of_value(constant) : types;
}

// The types of the member `key` of what `schema` describes, or of that thing itself if `key` is NULL.
static TypeSet collect_types(SchemaWalk *walk, const Json *schema, const char *key) {
    if (schema == NULL || ++walk->visits > MAX_SCHEMA_VISITS) {
        return 0;
    }
    TypeSet types = key == NULL
                        ? own_types(schema)
                        : collect_types(walk, json_member(json_member(schema, "properties"), key), NULL);
    if (types != 0) {
        return types;
    }
    types = collect_types(walk, follow_reference(walk, schema), key);
    for (size_t i = 0; i < COUNT_OF(COMBINERS); i++) {
        const Json *parts = json_member(schema, COMBINERS[i]);
        for (size_t j = 0; j < json_length(parts); j++) {
            types |= collect_types(walk, json_object_array_get_idx(parts, j), key);
        }
    }
    return types != 0 || key == NULL ? types
                                     : collect_types(walk, json_member(schema, "additionalProperties"), NULL);
}

TypeSet argument_types(const Json *function, const char *key) {
    SchemaWalk walk = {.root = json_member(function, "parameters")};
    return collect_types(&walk, walk.root, key);
}

void argument_append_escaped(Buffer *json, const char *text, size_t length) {
    static const char NAMED[] = "\"\\\n\r\t";
    for (size_t i = 0; i < length; i++) {
        const char *named = text[i] != '\0' ? strchr(NAMED, text[i]) : NULL;
        if (named != NULL) {
            buffer_printf(json, "\\%c", "\"\\nrt"[named - NAMED]);
        } else if ((unsigned char)text[i] < 0x20) {
            buffer_printf(json, "\\u%04x", (unsigned)text[i]);
        } else {
            buffer_append_byte(json, text[i]);
        }
    }
}

// Appends nothing and returns false if `text` is better taken as a string.
static bool append_value(Buffer *json, const char *text, size_t length, TypeSet types) {
    // Qwen3.5's template prints these the Python way, so its models write them so.
    static const char *const WORDS[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    for (size_t i = 0; i < COUNT_OF(WORDS); i++) {
        if (length == strlen(WORDS[i][0]) && memcmp(text, WORDS[i][0], length) == 0) {
            text = WORDS[i][1];
            break;
        }
    }
    Json *value = NULL;
    Error fault;
    if (!json_parse(text, length, &value, &fault)) {
        json->failed |= fault.kind == ERROR_MEMORY;
        return false;
    }
    json_type type = json_object_get_type(value);
    json_object_put(value);
    bool fits = (types & TYPE_SET(type)) != 0 || (types & TYPE_SET(json_type_string)) == 0;
    // A byte order mark is the one thing that json_parse takes and that cannot stand inside an object.
    if (type == json_type_string || !fits || (unsigned char)text[0] >= 0x80) {
        return false;
    }
    buffer_append(json, text, length);
    return true;
}

void argument_append(Buffer *json, const char *text, size_t length, TypeSet types) {
    size_t start = 0;
    size_t end = length;
    while (start < end && isspace((unsigned char)text[start])) {
        start++;
    }
    while (start < end && isspace((unsigned char)text[end - 1])) {
        end--;
    }
    if (!append_value(json, text + start, end - start, types)) {
        buffer_append_byte(json, '"');
        argument_append_escaped(json, text, length);
        buffer_append_byte(json, '"');
    }
}
