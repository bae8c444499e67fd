// Scoring. Each question wants an "answer", a text, or a "call": {"name": ..., "arguments": {...}}.
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"
#include "cli/compare/contest.h"
#include "cli/terminal.h"

// Whether the character at `place` goes on from a word or a number, in the direction of `step`.
static bool continues(const char *line, const char *place, int step) {
    bool is_inside = place >= line && *place != '\0';
    if (is_inside && (*place == '.' || *place == ',')) {
        return place > line && isdigit((unsigned char)place[-1]) && isdigit((unsigned char)place[1]);
    }
    bool is_sign = is_inside && step < 0 && *place == '-' && isdigit((unsigned char)place[1]);
    return is_sign || (is_inside && isalnum((unsigned char)*place));
}

// The answer must stand whole, in any case, in the last line that has any text.
static bool has_answer(const char *reply, const char *answer) {
    const char *line = reply;
    for (const char *next = strchr(reply, '\n'); next != NULL; next = strchr(next + 1, '\n')) {
        line = next[strspn(next, " \t\r\n`")] != '\0' ? next + 1 : line;
    }
    for (const char *found = strcasestr(line, answer); found != NULL; found = strcasestr(found + 1, answer)) {
        if ((found == line || !continues(line, found - 1, -1)) &&
            !continues(line, found + strlen(answer), 1)) {
            return true;
        }
    }
    return false;
}

// Tables are often exported with 42.0 for 42.
static bool has_number_or_text(const char *reply, Json *answer) {
    char whole[32];
    double number = json_object_get_double(answer);
    (void)snprintf(whole, sizeof whole, "%.0f", number);
    return has_answer(reply, json_object_get_string(answer)) ||
           (json_is_number(answer) && fabs(number) < 1e15 && number == floor(number) &&
            has_answer(reply, whole));
}

// The first call must have that name and, if any are given, just those arguments.
static bool has_call(const Json *message, const Json *wanted) {
    const Json *function = json_member(status_item(message, "tool_calls", 0), "function");
    const char *text = json_member_text(function, "arguments");
    Json *arguments = NULL;
    bool is_right = json_member_is(function, "name", json_member_text(wanted, "name")) && text != NULL &&
                    json_parse(text, strlen(text), &arguments, &(Error){0}) &&
                    (json_member(wanted, "arguments") == NULL ||
                     json_object_equal(arguments, json_member(wanted, "arguments")));
    json_object_put(arguments);
    return is_right;
}

static bool ask(const Contest *contest, const Rival *rival, const Json *question, int *right_count,
                Error *error) {
    Buffer request = {0};
    Buffer text = {0};
    Json *reply = NULL;
    question_write(&request, question, json_length(json_member(question, "messages")), 0, rival,
                   contest->max_tokens, false);
    bool asked = buffer_check(&request, error) &&
                 client_call(&rival->client, &(ClientCall){.path = "/v1/chat/completions", .body = &request},
                             &text, error) &&
                 json_parse(buffer_text(&text), text.length, &reply, error);
    const Json *message = json_member(status_item(reply, "choices", 0), "message");
    const char *content = json_member_text(message, "content");
    if (json_member(question, "call") != NULL) {
        *right_count += has_call(message, json_member(question, "call"));
    } else {
        *right_count += content != NULL && has_number_or_text(content, json_member(question, "answer"));
    }
    json_object_put(reply);
    buffer_free(&request);
    buffer_free(&text);
    return asked || error_prefix(error, "%s, on %s", rival->name, json_member_text(question, "name"));
}

// Wilson's interval, which stays true near 0% and 100% and for few questions.
static Figure score(double right, double count) {
    const double deviations = 1.959964;
    double prior = deviations * deviations;
    double centre = (right + prior / 2) / (count + prior);
    double reach = deviations * sqrt(right * (count - right) / count + prior / 4) / (count + prior);
    return (Figure){100 * right / count, 100 * fmax(centre - reach, 0), 100 * (centre + reach)};
}

static bool add_row(Contest *contest, const Json *questions, bool of_calls, Error *error) {
    Row row = {.unit = UNIT_PERCENT};
    (void)snprintf(row.name, sizeof row.name, "right %s", of_calls ? "tool calls" : "answers");
    int right_counts[MOST_RIVALS] = {0};
    for (size_t index = 0; index < json_length(questions); index++) {
        const Json *question = json_object_array_get_idx(questions, index);
        if ((json_member(question, "call") != NULL) != of_calls) {
            continue;
        }
        terminal_say("Asking %s", json_member_text(question, "name"));
        row.count++;
        for (int rival = 0; rival < contest->rival_count; rival++) {
            if (!ask(contest, &contest->rivals[rival], question, &right_counts[rival], error)) {
                return false;
            }
        }
    }
    if (row.count > 0) {
        for (int rival = 0; rival < contest->rival_count; rival++) {
            row.figures[rival] = score(right_counts[rival], row.count);
        }
        contest->rows[contest->row_count++] = row;
    }
    return true;
}

bool contest_score(Contest *contest, const Json *questions, Error *error) {
    for (size_t index = 0; index < json_length(questions); index++) {
        const Json *question = json_object_array_get_idx(questions, index);
        Json *answer = json_member(question, "answer");
        bool is_sound = json_member(question, "call") != NULL
                            ? json_member_text(json_member(question, "call"), "name") != NULL
                            : json_is_number(answer) || json_object_get_string_len(answer) > 0;
        if (!is_sound) {
            return error_set(error, ERROR_INVALID,
                             "%s has neither an \"answer\" nor a \"call\" with a \"name\"",
                             json_member_text(question, "name"));
        }
    }
    return add_row(contest, questions, false, error) && add_row(contest, questions, true, error);
}
