#include "chat/constraint.h"

#include <string.h>

#include "chat/arguments.h"
#include "text/grammar/schema.h"

typedef struct Builder {
    Grammar *grammar;
    const Demands *demands;
    const Json *tools;
    ReplyForm form;
    Term gap;
} Builder;

static const Json *function_at(const Json *tools, size_t place) {
    return json_member(json_object_array_get_idx(tools, place), "function");
}

static bool is_strict(const Json *function) {
    return json_object_get_boolean(json_member(function, "strict"));
}

const char *tool_reference_name(const Json *reference) {
    const Json *function = json_member(reference, "function");
    return json_member_text(function != NULL ? function : reference, "name");
}

static bool may_call(const Demands *demands, const char *name) {
    for (size_t i = 0; i < json_length(demands->allowed); i++) {
        if (strcmp(name, tool_reference_name(json_object_array_get_idx(demands->allowed, i))) == 0) {
            return true;
        }
    }
    return demands->allowed == NULL && (demands->tool == NULL || strcmp(name, demands->tool) == 0);
}

// ---- Calls ----

static bool build_arguments(const Builder *builder, const Json *function, Term *arguments, Error *error) {
    Grammar *grammar = builder->grammar;
    bool is_xml = builder->form.calls == CALL_FORM_XML;
    bool enforced = builder->demands->calls == CALLS_REQUIRED || is_strict(function);
    const Json *schema = enforced ? json_member(function, "parameters") : NULL;
    if (enforced && schema == NULL) {
        *arguments = term_text(grammar, is_xml ? "" : "{}");
        return true;
    }
    SchemaForm form = builder->form.calls == CALL_FORM_GEMMA ? SCHEMA_MARKED : SCHEMA_OBJECT;
    return schema_compile(grammar, schema, is_xml ? SCHEMA_PARAMETERS : form, arguments, error);
}

// A call's name and arguments, without the tags around them.
static Term named_call(const Builder *builder, Term name, Term arguments) {
    Grammar *grammar = builder->grammar;
    Term gap = builder->gap;
    if (builder->form.calls == CALL_FORM_XML) {
        return term_sequence(grammar, term_text(grammar, "<function="), name, term_text(grammar, ">\n"),
                             arguments, term_text(grammar, "</function>"));
    }
    if (builder->form.calls == CALL_FORM_GEMMA) {
        return term_sequence(grammar, term_text(grammar, "call:"), name, arguments);
    }
    Term colon = term_then(grammar, term_text(grammar, ":"), gap);
    Term key =
        term_text(grammar, builder->form.calls == CALL_FORM_LLAMA ? "\"parameters\"" : "\"arguments\"");
    return term_sequence(grammar, term_text(grammar, "{"), gap, term_text(grammar, "\"name\""), colon,
                         term_text(grammar, "\""), name, term_text(grammar, "\","), gap, key, colon,
                         arguments, gap, term_text(grammar, "}"));
}

static bool build_calls(const Builder *builder, Term *calls, Error *error) {
    Grammar *grammar = builder->grammar;
    const char *only = builder->demands->tool;
    Term loose = TERM_NEVER; // the arguments of all tools whose schemas are not enforced
    size_t mark = choice_open(grammar);
    for (size_t i = 0; i < json_length(builder->tools); i++) {
        const Json *function = function_at(builder->tools, i);
        const char *name = json_member_text(function, "name");
        if (!may_call(builder->demands, name)) {
            continue;
        }
        bool is_loose = builder->demands->calls == CALLS_OPTIONAL && !is_strict(function);
        Term arguments = is_loose ? loose : TERM_NEVER;
        if (arguments == TERM_NEVER && !build_arguments(builder, function, &arguments, error)) {
            return error_prefix(error, "the tool '%.100s'", name);
        }
        loose = is_loose ? arguments : loose;
        choice_push(grammar, named_call(builder, term_text(grammar, name), arguments));
    }
    *calls = choice_close(grammar, mark);
    if (builder->form.calls != CALL_FORM_LLAMA) {
        const CallTags *tags = reply_call_tags(builder->form);
        Term gap = builder->gap;
        Term call = term_sequence(grammar, term_text(grammar, tags->open), gap, *calls, gap,
                                  term_text(grammar, tags->close));
        *calls =
            term_then(grammar, call,
                      term_repeat(grammar, term_then(grammar, gap, call), 0, only != NULL ? 0 : UNBOUNDED));
    }
    return true;
}

// Free text in which the reply parser finds no call, and then perhaps `calls`.
static Term prose_and(const Builder *builder, Term calls) {
    Grammar *grammar = builder->grammar;
    if (builder->form.calls != CALL_FORM_LLAMA) {
        Term prose =
            term_except(grammar, TERM_ANYTHING, term_holding(grammar, reply_call_tags(builder->form)->open));
        return term_then(grammar, prose, term_optional(grammar, calls));
    }
    // With no tag around it, a call is an object at the start that names a tool.
    size_t mark = choice_open(grammar);
    for (size_t i = 0; i < json_length(builder->tools); i++) {
        choice_push(grammar, term_text(grammar, json_member_text(function_at(builder->tools, i), "name")));
    }
    Term name = term_quoted(grammar, choice_close(grammar, mark));
    Term lead =
        term_either(grammar, term_range(grammar, 0, ' '),
                    term_either(grammar, term_text(grammar, "["), term_text(grammar, "<|python_tag|>")));
    Term like_call = term_sequence(grammar, term_repeat(grammar, lead, 0, UNBOUNDED), term_text(grammar, "{"),
                                   TERM_ANYTHING, name, TERM_ANYTHING);
    return term_either(grammar, term_except(grammar, TERM_ANYTHING, like_call), calls);
}

// ---- The whole reply ----

// Thoughts are free up to the first tag that closes them. The model cannot end its turn among them.
static Term thoughts(const Builder *builder) {
    Grammar *grammar = builder->grammar;
    const ThinkingTags *tags = reply_thinking_tags(builder->form);
    Term closed = term_then(grammar, TERM_ANYTHING, term_text(grammar, tags->close));
    Term rest = term_except(grammar, closed, term_sequence(grammar, closed, TERM_CHARACTER, TERM_ANYTHING));
    if (builder->form.thinking == THINKING_POSSIBLE) {
        return term_optional(grammar,
                             term_sequence(grammar, builder->gap, term_text(grammar, tags->open), rest));
    }
    return builder->form.thinking == THINKING_OPEN ? rest : TERM_EMPTY;
}

static bool build_reply(const Builder *builder, Error *error) {
    Grammar *grammar = builder->grammar;
    const Demands *demands = builder->demands;
    Term calls = TERM_NEVER;
    if (builder->form.calls != CALL_FORM_NONE && !build_calls(builder, &calls, error)) {
        return false;
    }
    Term answer = TERM_NEVER;
    SchemaForm form = demands->answer == ANSWER_OBJECT ? SCHEMA_OBJECT : SCHEMA_VALUE;
    if (demands->answer != ANSWER_FREE && !schema_compile(grammar, demands->schema, form, &answer, error)) {
        return error_prefix(error, "the reply's schema");
    }
    Term body = calls;
    if (demands->calls == CALLS_OPTIONAL) {
        body =
            demands->answer == ANSWER_FREE ? prose_and(builder, calls) : term_either(grammar, answer, calls);
    }
    grammar_set_start(grammar, term_sequence(grammar, thoughts(builder), builder->gap, body));
    return grammar_check(grammar, error);
}

static bool check_listed(const Json *tools, const char *name, Error *error) {
    return (name != NULL && tool_find(tools, name, strlen(name)) != NULL) ||
           error_set(error, ERROR_INVALID, "'tool_choice' names '%.100s', which is not among the tools",
                     name != NULL ? name : "");
}

static bool check_demands(const Demands *demands, const Conversation *conversation, Error *error) {
    const Json *tools = conversation->tools;
    if (demands->calls == CALLS_REQUIRED &&
        json_length(demands->allowed != NULL ? demands->allowed : tools) == 0) {
        return error_set(error, ERROR_INVALID, "'tool_choice' asks for a call, but there are no tools");
    }
    if (demands->tool != NULL && !check_listed(tools, demands->tool, error)) {
        return false;
    }
    for (size_t i = 0; i < json_length(demands->allowed); i++) {
        if (!check_listed(tools, tool_reference_name(json_object_array_get_idx(demands->allowed, i)),
                          error)) {
            return false;
        }
    }
    return demands->answer == ANSWER_FREE || conversation->ending != ENDING_CONTINUE ||
           error_set(error, ERROR_UNSUPPORTED,
                     "a reply in JSON cannot go on from the assistant's last message");
}

bool constraint_build(const Demands *demands, const Conversation *conversation, ReplyForm form,
                      TokenIndex *index, Grammar **grammar, Error *error) {
    *grammar = NULL;
    bool is_free =
        demands->answer == ANSWER_FREE && demands->calls == CALLS_OPTIONAL && demands->allowed == NULL;
    for (size_t i = 0; i < json_length(conversation->tools); i++) {
        is_free = is_free && !is_strict(function_at(conversation->tools, i));
    }
    if (is_free) {
        return true;
    }
    Grammar *made = check_demands(demands, conversation, error) ? grammar_create(index, error) : NULL;
    if (made == NULL ||
        !build_reply(&(Builder){made, demands, conversation->tools, form, term_gap(made)}, error)) {
        grammar_free(made);
        return false;
    }
    *grammar = made;
    return true;
}
