#include "server/demands.h"

#include <string.h>

#include "server/fields.h"

enum {
    MOST_ALLOWED_TOOLS = 1024
};

static bool read_format(const Json *format, Demands *demands, Error *error) {
    const char *type = field_required_text(format, "type", error);
    if (type == NULL || strcmp(type, "text") == 0) {
        return type != NULL;
    }
    bool is_object = strcmp(type, "json_object") == 0;
    if (!is_object && strcmp(type, "json_schema") != 0) {
        return error_set(error, ERROR_UNSUPPORTED, "'type' must be text, json_object or json_schema");
    }
    const Json *inner = json_member(format, "json_schema");
    demands->answer = is_object ? ANSWER_OBJECT : ANSWER_SCHEMA;
    demands->schema = json_member(inner != NULL ? inner : format, "schema");
    return is_object || demands->schema != NULL || error_set(error, ERROR_INVALID, "'schema' is required");
}

bool demands_read_format(const Json *object, const char *key, Order *order, Error *error) {
    Json *format = NULL;
    return field_of_type(object, key, json_type_object, &format, error) &&
           (format == NULL || read_format(format, &order->demands, error) || error_prefix(error, "%s", key));
}

static bool is_one_of(const char *text, const char *first, const char *second) {
    return text != NULL && (strcmp(text, first) == 0 || strcmp(text, second) == 0);
}

// All tools stay in the prompt, and so in the cache. Chat Completions has these members one level down.
static bool read_allowed(const Json *choice, Demands *demands, Error *error) {
    const Json *inner = json_member(choice, "allowed_tools");
    choice = inner != NULL ? inner : choice;
    const char *mode = json_member_text(choice, "mode");
    if (!is_one_of(mode, "auto", "required")) {
        return error_set(error, ERROR_INVALID, "'mode' must be auto or required");
    }
    demands->calls = strcmp(mode, "auto") == 0 ? CALLS_OPTIONAL : CALLS_REQUIRED;
    demands->allowed = field_required(choice, "tools", json_type_array, error);
    return demands->allowed != NULL &&
           (json_length(demands->allowed) <= MOST_ALLOWED_TOOLS ||
            error_set(error, ERROR_INVALID, "'tools' may hold at most %d tools", MOST_ALLOWED_TOOLS));
}

bool demands_read_choice(const Json *body, Order *order, bool *wants_tools, Error *error) {
    const Json *choice = json_member(body, "tool_choice");
    const char *word = choice != NULL ? json_member_text(body, "tool_choice") : "auto";
    if (is_one_of(word, "auto", "none")) {
        *wants_tools = strcmp(word, "auto") == 0;
        return true;
    }
    const char *type = json_member_text(choice, "type");
    *wants_tools = true;
    if (type != NULL && strcmp(type, "allowed_tools") == 0) {
        return read_allowed(choice, &order->demands, error) || error_prefix(error, "tool_choice");
    }
    order->demands.calls = CALLS_REQUIRED;
    if (is_one_of(type, "function", "custom")) {
        order->demands.tool = tool_reference_name(choice);
    }
    return order->demands.tool != NULL || (word != NULL && strcmp(word, "required") == 0) ||
           error_set(error, ERROR_UNSUPPORTED,
                     "'tool_choice' must be auto, none, required, allowed_tools or one named tool");
}

bool demands_read_strict(const Json *tool, Conversation *conversation, Error *error) {
    bool strict = false;
    if (!field_flag(tool, "strict", &strict, error)) {
        return false;
    }
    Json *last = json_object_array_get_idx(conversation->tools, json_length(conversation->tools) - 1);
    return !strict || json_adopt(json_member(last, "function"), "strict", json_object_new_boolean(true)) ||
           error_out_of_memory(error);
}
