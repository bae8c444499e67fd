// Timing. Machines drift, so in each round the servers take turns at one row, in an order that flips from
// round to round. They get the same text, which starts with a number that is new in each round.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/embedded.h"
#include "base/numbers.h"
#include "base/statistics.h"
#include "base/utf8.h"
#include "cli/compare/stopwatch.h"
#include "cli/terminal.h"
#include "server/entropy.h"

enum {
    AT_ONCE = 4,
    FIXED_ROWS = 4, // beside one for each question
};

extern const EmbeddedFile BENCH_FILES[]; // prompts.jsonl, conversation.json

// One server's turn at one row.
typedef struct Turn {
    const Rival *rival;
    const Json *questions;
    const Json *question;
    uint32_t salt;
    int max_tokens;
} Turn;

typedef bool Test(Turn turn, double *figure, Error *error);

static size_t message_count(const Json *question) {
    return json_length(json_member(question, "messages"));
}

static bool ask(Turn turn, size_t messages, Lap *lap, Error *error) {
    *lap = (Lap){.rival = turn.rival};
    question_write(&lap->request, turn.question, messages, turn.salt, turn.rival, turn.max_tokens, true);
    bool asked = stopwatch_run(lap, 1, error);
    buffer_free(&lap->request);
    return asked;
}

static bool time_decode(Turn turn, double *rate, Error *error) {
    Lap lap;
    if (!ask(turn, message_count(turn.question), &lap, error)) {
        return false;
    }
    // A reply that came in one piece has no pace but that of the whole request.
    *rate =
        lap.last > lap.first ? (lap.tokens - 1) / (lap.last - lap.first) : lap.tokens / (lap.last - lap.sent);
    return true;
}

static bool time_together(Turn turn, double *rate, Error *error) {
    Lap laps[AT_ONCE];
    for (size_t index = 0; index < AT_ONCE; index++) {
        const Json *question = json_object_array_get_idx(turn.questions, index % json_length(turn.questions));
        laps[index] = (Lap){.rival = turn.rival};
        question_write(&laps[index].request, question, message_count(question),
                       turn.salt + 2 * (uint32_t)index, turn.rival, turn.max_tokens, true);
    }
    bool asked = stopwatch_run(laps, AT_ONCE, error);
    double start = INFINITY;
    double end = 0;
    int tokens = 0;
    for (Lap *lap = laps; lap < laps + AT_ONCE; lap++) {
        start = fmin(start, lap->sent);
        end = fmax(end, lap->last);
        tokens += lap->tokens;
        buffer_free(&lap->request);
    }
    *rate = tokens / (end - start);
    return asked;
}

static bool time_first_token(Turn turn, size_t messages, double *milliseconds, Error *error) {
    Lap lap;
    turn.max_tokens = 1;
    bool asked = ask(turn, messages, &lap, error);
    *milliseconds = 1000 * (lap.first - lap.sent);
    return asked;
}

static bool time_cold(Turn turn, double *milliseconds, Error *error) {
    return time_first_token(turn, message_count(turn.question), milliseconds, error);
}

static bool time_cached(Turn turn, double *milliseconds, Error *error) {
    return time_cold(turn, &(double){0}, error) && time_cold(turn, milliseconds, error);
}

// The conversation grows as it did, whatever the server replies. The mean leaves out its first request.
static bool time_conversation(Turn turn, double *milliseconds, Error *error) {
    double total = 0;
    int requests = 0;
    for (size_t end = 1; end <= message_count(turn.question); end++) {
        const Json *next = status_item(turn.question, "messages", end);
        if (next == NULL || json_member_is(next, "role", "assistant")) {
            if (!time_first_token(turn, end, milliseconds, error)) {
                return false;
            }
            total += requests++ > 0 ? *milliseconds : 0;
        }
    }
    *milliseconds = total / (requests - 1);
    return true;
}

static bool run_round(const Contest *contest, Test *test, Turn turn, int round, double *figures,
                      Error *error) {
    if (!entropy_fill(&turn.salt, sizeof turn.salt, error)) {
        return false;
    }
    turn.salt |= 1;
    turn.max_tokens = contest->max_tokens;
    for (int place = 0; place < contest->rival_count; place++) {
        int index = round % 2 == 0 ? place : contest->rival_count - 1 - place;
        turn.rival = &contest->rivals[index];
        if (!test(turn, &figures[index], error)) {
            return error_prefix(error, "%s", turn.rival->name);
        }
    }
    return true;
}

static bool add_row(Contest *contest, const char *kind, Unit unit, Test *test, Turn turn, Error *error) {
    Row *row = &contest->rows[contest->row_count];
    const char *name = test == time_decode ? json_member_text(turn.question, "name") : "";
    (void)snprintf(row->name, sizeof row->name, "%s%s", kind, name);
    size_t length = strlen(row->name);
    row->name[length - utf8_unfinished_tail(row->name, length)] = '\0';
    row->unit = unit;
    terminal_say("Timing %s", row->name);
    double kept[MOST_RIVALS][MOST_ROUNDS];
    for (int round = 0; round < contest->rounds; round++) {
        double figures[MOST_RIVALS];
        uint64_t swaps = machine_swap_count();
        if (!run_round(contest, test, turn, round, figures, error)) {
            return false;
        }
        if (machine_swap_count() != swaps) {
            row->dropped++;
            continue;
        }
        for (int index = 0; index < contest->rival_count; index++) {
            kept[index][row->count] = figures[index];
        }
        row->count++;
    }
    for (int index = 0; index < contest->rival_count && row->count > 0; index++) {
        sort_doubles(kept[index], row->count);
        row->figures[index] =
            (Figure){sorted_median(kept[index], row->count), kept[index][0], kept[index][row->count - 1]};
    }
    contest->row_count++;
    return true;
}

static bool add_rows(Contest *contest, const Json *questions, const Json *conversation, Error *error) {
    size_t count = json_length(questions);
    if (count > MOST_ROWS - FIXED_ROWS) {
        return error_set(error, ERROR_INVALID, "at most %d prompts can be timed at once",
                         MOST_ROWS - FIXED_ROWS);
    }
    // The first request may have to load a model.
    Turn turn = {.questions = questions, .question = json_object_array_get_idx(questions, 0)};
    double ignored[MOST_RIVALS];
    bool is_sound = run_round(contest, time_cold, turn, 0, ignored, error);
    for (size_t index = 0; is_sound && index < count; index++) {
        turn.question = json_object_array_get_idx(questions, index);
        is_sound = add_row(contest, "decode: ", UNIT_TOKENS_A_SECOND, time_decode, turn, error);
    }
    turn.question = conversation;
    return is_sound && add_row(contest, "four at once", UNIT_TOKENS_A_SECOND, time_together, turn, error) &&
           add_row(contest, "first token, cold", UNIT_MILLISECONDS, time_cold, turn, error) &&
           add_row(contest, "first token, cached", UNIT_MILLISECONDS, time_cached, turn, error) &&
           add_row(contest, "first token, agent turn", UNIT_MILLISECONDS, time_conversation, turn, error);
}

bool contest_time(Contest *contest, const Json *questions, Error *error) {
    Json *usual = questions_parse(BENCH_FILES[0].name, BENCH_FILES[0].text, BENCH_FILES[0].size, error);
    Json *conversation = NULL;
    bool timed = usual != NULL &&
                 json_parse(BENCH_FILES[1].text, BENCH_FILES[1].size, &conversation, error) &&
                 add_rows(contest, questions != NULL ? questions : usual, conversation, error);
    json_object_put(usual);
    json_object_put(conversation);
    return timed;
}
