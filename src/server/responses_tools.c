// From the function, custom and namespace tools of Responses to plain functions.
#include <stdlib.h>
#include <string.h>

#include "server/demands.h"
#include "server/fields.h"
#include "server/responses.h"

typedef struct ToolReader {
    Order *order;
    const char *group;        // the namespace that is being read, or NULL
    const char *introduction; // its description, until a tool has carried it
} ToolReader;

char *responses_join_name(const char *group, const char *name, Error *error) {
    return group != NULL ? text_format(error, "%s__%s", group, name) : text_format(error, "%s", name);
}

ToolOrigin responses_tool_origin(const Order *order, const char *joined_name) {
    const Json *origin = json_member(order->tool_origins, joined_name);
    if (origin == NULL) {
        return (ToolOrigin){.name = joined_name};
    }
    return (ToolOrigin){.group = json_member_text(origin, "group"),
                        .name = json_member_text(origin, "name"),
                        .custom = json_object_get_boolean(json_member(origin, "custom"))};
}

static bool note_origin(Order *order, const char *joined_name, ToolOrigin origin, Error *error) {
    if (json_member(order->tool_origins, joined_name) != NULL) {
        return error_set(error, ERROR_INVALID, "two tools are named '%.200s'", joined_name);
    }
    Json *note = json_object_new_object();
    return (json_adopt(order->tool_origins, joined_name, note) &&
            json_adopt(note, "name", json_object_new_string(origin.name)) &&
            json_adopt(note, "custom", json_object_new_boolean(origin.custom)) &&
            (origin.group == NULL || json_adopt(note, "group", json_object_new_string(origin.group)))) ||
           error_out_of_memory(error);
}

static void add_paragraph(Buffer *text, const char *paragraph) {
    if (paragraph != NULL && paragraph[0] != '\0') {
        buffer_printf(text, "%s%s", text->length > 0 ? "\n\n" : "", paragraph);
    }
}

static void describe(ToolReader *reader, const Json *tool, Buffer *description) {
    const char *grammar = json_member_text(json_member(tool, "format"), "definition");
    add_paragraph(description, reader->introduction);
    reader->introduction = NULL;
    add_paragraph(description, json_member_text(tool, "description"));
    if (grammar != NULL) {
        add_paragraph(description, "The " RESPONSES_CUSTOM_ARGUMENT " must follow this grammar:");
        add_paragraph(description, grammar);
    }
}

// The caller owns `*parameters`, which may be NULL.
static bool read_parameters(const Json *tool, bool custom, Json **parameters, Error *error) {
    static const char ONE_STRING[] =
        "{\"type\":\"object\",\"properties\":{\"" RESPONSES_CUSTOM_ARGUMENT
        "\":{\"type\":\"string\"}},\"required\":[\"" RESPONSES_CUSTOM_ARGUMENT "\"]}";
    if (custom) {
        return json_parse(ONE_STRING, strlen(ONE_STRING), parameters, error);
    }
    *parameters = json_object_get(json_member(tool, "parameters"));
    return true;
}

static bool add_tool(ToolReader *reader, const Json *tool, ToolOrigin origin, Error *error) {
    Buffer description = {0};
    Json *parameters = NULL;
    describe(reader, tool, &description);
    char *name = responses_join_name(origin.group, origin.name, error);
    bool added =
        name != NULL && buffer_check(&description, error) &&
        read_parameters(tool, origin.custom, &parameters, error) &&
        note_origin(reader->order, name, origin, error) &&
        conversation_add_tool(&reader->order->conversation, name, description.data, parameters, error) &&
        demands_read_strict(tool, &reader->order->conversation, error);
    free(name);
    json_object_put(parameters);
    buffer_free(&description);
    return added;
}

static bool read_tool(Json *tool, void *context, Error *error) {
    ToolReader *reader = context;
    const char *type = field_required_text(tool, "type", error);
    const char *description = NULL;
    if (type == NULL || !field_text(tool, "description", &description, error)) {
        return false;
    }
    bool is_group = reader->group == NULL && strcmp(type, "namespace") == 0;
    bool custom = strcmp(type, "custom") == 0;
    if (!is_group && !custom && strcmp(type, "function") != 0) {
        return error_set(error, ERROR_UNSUPPORTED, "tools of type '%.40s' are not supported", type);
    }
    const char *name = field_required_text(tool, "name", error);
    if (name == NULL) {
        return false;
    }
    if (is_group) {
        return field_each(tool, "tools", read_tool, &(ToolReader){reader->order, name, description}, error);
    }
    return add_tool(reader, tool, (ToolOrigin){reader->group, name, custom}, error);
}

bool responses_read_tools(const Json *body, Order *order, Error *error) {
    bool parallel = true;
    bool wants_tools = true;
    if (!demands_read_choice(body, order, &wants_tools, error) ||
        !field_flag(body, "parallel_tool_calls", &parallel, error)) {
        return false;
    }
    order->single_call = !parallel;
    if (!wants_tools) {
        return true;
    }
    order->tool_origins = json_object_new_object();
    return field_each(body, "tools", read_tool, &(ToolReader){.order = order}, error);
}
