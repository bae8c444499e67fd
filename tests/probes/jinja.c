// jinja CASES.json
//
// Renders each of {"cases": [{"template": ..., "variables": ..., "now": ...}]}, and prints a line of JSON for
// it: "text", with "foreign" as a string of 0 and 1, or else "error".
#include <stdio.h>
#include <stdlib.h>

#include "text/jinja.h"

static Json *render_case(const Json *one) {
    Json *source = json_member(one, "template");
    Json *result = json_object_new_object();
    Error error = {0};
    JinjaText output = {0};
    Jinja *jinja =
        jinja_parse(json_object_get_string(source), (size_t)json_object_get_string_len(source), &error);
    time_t now = (time_t)json_object_get_int64(json_member(one, "now"));
    if (jinja != NULL && jinja_render(jinja, json_member(one, "variables"), now, &output, &error)) {
        int length = (int)output.text.length;
        for (int i = 0; i < length; i++) {
            output.foreign.data[i] += '0';
        }
        json_adopt(result, "text", json_object_new_string_len(buffer_text(&output.text), length));
        json_adopt(result, "foreign", json_object_new_string(buffer_text(&output.foreign)));
    } else {
        json_adopt(result, "error", json_object_new_string(error.message));
    }
    jinja_text_free(&output);
    jinja_free(jinja);
    return result;
}

int main(int count, char **arguments) {
    Error error = {.message = "usage: jinja CASES.json"};
    Json *input = count == 2 ? json_read_object(arguments[1], &error) : NULL;
    if (input == NULL) {
        (void)fprintf(stderr, "%s\n", error.message);
        return EXIT_FAILURE;
    }
    const Json *cases = json_member(input, "cases");
    for (size_t i = 0; i < json_length(cases); i++) {
        Json *result = render_case(json_object_array_get_idx(cases, i));
        puts(json_text(result, NULL));
        json_object_put(result);
    }
    json_object_put(input);
    return EXIT_SUCCESS;
}
