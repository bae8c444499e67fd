#include "text/jinja.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/utf8.h"
#include "text/jinja/syntax.h"

enum {
    MAX_SOURCE_SIZE = 1 << 20
};

struct Jinja {
    Work parsing; // holds the statements' memory
    const Node *statements;
};

Jinja *jinja_parse(const char *source, size_t length, Error *error) {
    if (length > MAX_SOURCE_SIZE) {
        error_set(error, ERROR_INVALID, "the template is larger than %d MB", MAX_SOURCE_SIZE >> 20);
        return NULL;
    }
    if (!utf8_is_valid(source, length)) {
        error_set(error, ERROR_INVALID, "the template is not UTF-8");
        return NULL;
    }
    Jinja *jinja = memory_allocate(1, sizeof *jinja, error);
    if (jinja == NULL) {
        return NULL;
    }
    jinja->parsing = (Work){.error = error, .line = 1};
    jinja->statements = syntax_parse(&jinja->parsing, source, length);
    jinja->parsing.error = NULL;
    if (jinja->parsing.failed) {
        jinja_free(jinja);
        return NULL;
    }
    return jinja;
}

void jinja_free(Jinja *jinja) {
    if (jinja != NULL) {
        work_free(&jinja->parsing);
        free(jinja);
    }
}

static bool append_output(JinjaText *output, String printed, Error *error) {
    buffer_append(&output->text, string_bytes(printed), printed.length);
    char *marks = buffer_extend(&output->foreign, printed.length);
    if (marks == NULL) {
        return error_out_of_memory(error);
    }
    string_copy_marks(printed, marks);
    return buffer_check(&output->text, error);
}

bool jinja_render(const Jinja *jinja, const Json *variables, time_t now, JinjaText *output, Error *error) {
    Work work = {.error = error, .line = 1, .now = now};
    Value given = value_from_json(&work, variables);
    String printed =
        syntax_render(&work, jinja->statements, given.kind == VALUE_DICT ? given.dict : (Dict){0});
    bool rendered = !work.failed && append_output(output, printed, error);
    work_free(&work);
    return rendered;
}

Json *jinja_trusted_string(const char *text) {
    Json *string = json_object_new_string(text);
    if (string != NULL) {
        value_trust(string);
    }
    return string;
}

void jinja_text_free(JinjaText *text) {
    buffer_free(&text->text);
    buffer_free(&text->foreign);
}
