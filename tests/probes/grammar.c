// Usage: grammar FOLDER < cases.json
//
// FOLDER holds tokenizer.json. Each case is an object with a `schema` and perhaps:
//   documents  texts to lead through the masks, a token at a time
//   samples    how many replies to draw at random under the masks
//   shared     whether one copy of the grammar serves all of those, and keeps what it learns
//   audit      one mask in so many is compared with what each token alone does to the state
// Prints a line of JSON for each: the refusal, or the verdicts, the samples and each mask's microseconds.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/random.h"
#include "text/grammar/schema.h"

enum {
    LONGEST_SAMPLE = 400
};

typedef struct Trial {
    const Tokenizer *tokenizer;
    uint32_t *mask;
    int32_t *choices;
    const Grammar *compiled;
    Grammar *grammar; // a fresh copy for each text, as each reply has, unless it is shared
    bool shared;
    GrammarState state;
    Random random;
    int audit;
    Json *times;
    Error *error;
} Trial;

// Other programs' turns on the processor do not count.
static double busy_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static bool is_allowed(const Trial *trial, int32_t token) {
    return trial->mask[token / 32] >> token % 32 & 1;
}

static bool restart(Trial *trial) {
    if (trial->grammar == NULL || !trial->shared) {
        grammar_free(trial->grammar);
        trial->grammar = grammar_copy(trial->compiled, trial->error);
    }
    trial->state = grammar_start(trial->compiled);
    return trial->grammar != NULL;
}

static bool audit_mask(const Trial *trial) {
    for (int32_t token = 0; token < tokenizer_size(trial->tokenizer); token++) {
        bool goes_on = grammar_advance(trial->grammar, trial->state, token).term != TERM_NEVER;
        if (goes_on != is_allowed(trial, token) && !tokenizer_is_end(trial->tokenizer, token)) {
            return error_set(trial->error, ERROR_SYSTEM, "the mask is wrong about token %d", token);
        }
    }
    return true;
}

// Takes `token`, unless it is TOKEN_NONE, and makes the next mask.
static bool step(Trial *trial, int32_t token) {
    double start = busy_seconds();
    trial->state = token != TOKEN_NONE ? grammar_advance(trial->grammar, trial->state, token) : trial->state;
    grammar_mask(trial->grammar, trial->state, trial->mask);
    json_adopt_item(trial->times, json_object_new_int((int)((busy_seconds() - start) * 1e6)));
    return grammar_check(trial->grammar, trial->error) &&
           (trial->audit == 0 || random_below(&trial->random, trial->audit) > 0 || audit_mask(trial));
}

static bool judge(Trial *trial, Json *document, Json *verdicts) {
    TokenList tokens = {0};
    bool fine = tokenizer_encode(trial->tokenizer, json_object_get_string(document),
                                 (size_t)json_object_get_string_len(document),
                                 (EncodeOptions){.all_plain = true}, &tokens, trial->error) &&
                restart(trial) && step(trial, TOKEN_NONE);
    bool passes = true;
    for (int i = 0; fine && passes && i < tokens.count; i++) {
        passes = is_allowed(trial, tokens.ids[i]);
        fine = !passes || step(trial, tokens.ids[i]);
    }
    token_list_free(&tokens);
    return fine && json_adopt_item(
                       verdicts,
                       json_object_new_boolean(passes && is_allowed(trial, tokenizer_eos(trial->tokenizer))));
}

// Any allowed token may come, but single bytes come more often, and those that close something most of all.
static int32_t draw(Trial *trial) {
    for (int leaning = random_below(&trial->random, 3); leaning >= 0; leaning--) {
        int count = 0;
        for (int32_t token = 0; token < tokenizer_size(trial->tokenizer); token++) {
            size_t length = 0;
            const char *bytes =
                is_allowed(trial, token) ? tokenizer_bytes(trial->tokenizer, token, &length) : NULL;
            if (bytes != NULL &&
                (leaning == 0 || (length == 1 && (leaning == 1 || strchr("\"]}@", *bytes) != NULL)))) {
                trial->choices[count++] = token;
            }
        }
        if (count > 0) {
            return trial->choices[random_below(&trial->random, count)];
        }
    }
    return TOKEN_NONE;
}

// Adds the reply to `samples` if it ends in time.
static bool sample(Trial *trial, Json *samples) {
    Buffer text = {0};
    bool fine = restart(trial) && step(trial, TOKEN_NONE);
    for (int i = 0; fine && i < LONGEST_SAMPLE; i++) {
        int32_t token = draw(trial);
        if (token == TOKEN_NONE) {
            fine = error_set(trial->error, ERROR_SYSTEM, "a dead end after %s", buffer_text(&text));
        } else if (tokenizer_is_end(trial->tokenizer, token)) {
            json_adopt_item(samples, json_object_new_string_len(buffer_text(&text), (int)text.length));
            break;
        } else {
            size_t length = 0;
            const char *bytes = tokenizer_bytes(trial->tokenizer, token, &length);
            buffer_append(&text, bytes, length);
            fine = step(trial, token);
        }
    }
    buffer_free(&text);
    return fine;
}

static void run_case(Trial *trial, TokenIndex *index, const Json *request) {
    Json *report = json_object_new_object();
    Json *verdicts = json_object_new_array();
    Json *samples = json_object_new_array();
    trial->times = json_object_new_array();
    trial->audit = json_object_get_int(json_member(request, "audit"));
    trial->shared = json_object_get_boolean(json_member(request, "shared"));
    Grammar *compiled = grammar_create(index, trial->error);
    Term start = TERM_NEVER;
    double began = busy_seconds();
    bool fine = compiled != NULL &&
                schema_compile(compiled, json_member(request, "schema"), SCHEMA_VALUE, &start, trial->error);
    json_adopt(report, "compile_ms", json_object_new_double((busy_seconds() - began) * 1e3));
    if (fine) {
        grammar_set_start(compiled, start);
    }
    trial->compiled = compiled;
    const Json *documents = json_member(request, "documents");
    for (size_t i = 0; fine && i < json_length(documents); i++) {
        fine = judge(trial, json_object_array_get_idx(documents, i), verdicts);
    }
    for (int i = 0; fine && i < json_object_get_int(json_member(request, "samples")); i++) {
        fine = sample(trial, samples);
    }
    json_adopt(report, "error", json_object_new_string(fine ? "" : trial->error->message));
    json_adopt(report, "verdicts", verdicts);
    json_adopt(report, "samples", samples);
    json_adopt(report, "microseconds", trial->times);
    size_t length = 0;
    puts(json_text(report, &length));
    json_object_put(report);
    grammar_free(trial->grammar);
    trial->grammar = NULL;
    grammar_free(compiled);
}

static bool run_cases(const Tokenizer *tokenizer, const Json *cases, Error *error) {
    int width = tokenizer_size(tokenizer);
    TokenIndex *index = token_index_create(tokenizer, width, error);
    Trial trial = {
        .tokenizer = tokenizer,
        .mask = memory_allocate((size_t)divide_up(width, 32), sizeof(uint32_t), error),
        .choices = memory_allocate((size_t)width, sizeof(int32_t), error),
        .error = error,
    };
    bool fine = index != NULL && trial.mask != NULL && trial.choices != NULL;
    for (size_t i = 0; fine && i < json_length(cases); i++) {
        run_case(&trial, index, json_object_array_get_idx(cases, i));
    }
    free(trial.mask);
    free(trial.choices);
    token_index_free(index);
    return fine;
}

int main(int argument_count, char **arguments) {
    Error error = {.message = "usage: grammar FOLDER < cases.json"};
    Buffer input = {0};
    Json *cases = NULL;
    Tokenizer *tokenizer = argument_count == 2 ? tokenizer_load_folder(arguments[1], &error) : NULL;
    bool fine = tokenizer != NULL && file_read("/dev/stdin", &input, &error) &&
                json_parse(buffer_text(&input), input.length, &cases, &error) &&
                run_cases(tokenizer, cases, &error);
    if (!fine) {
        (void)fprintf(stderr, "%s\n", error.message);
    }
    json_object_put(cases);
    buffer_free(&input);
    tokenizer_free(tokenizer);
    return fine ? EXIT_SUCCESS : EXIT_FAILURE;
}
