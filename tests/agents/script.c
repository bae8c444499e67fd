// Linked into a copy of `dunlin`, in front of engine_submit: the model reads every prompt and runs every
// step, but its tokens are those of a script. $TEST_SCRIPT names a JSON file:
//
//     {"record": PATH, "turns": [{"after": [TEXT...], "think": TEXT, "say": TEXT}...]}
//
// The reply is the last turn all of whose `after` occur in the prompt. Each adds a line of JSON to the
// record.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/json.h"
#include "engine/engine.h"

RequestId real_submit(Engine *engine, const Request *request, Error *error) __asm__("__real_engine_submit");
RequestId scripted_submit(Engine *engine, const Request *request,
                          Error *error) __asm__("__wrap_engine_submit");

typedef struct Turn {
    Json *script;
    int number;
    Listener listener; // the server's
} Turn;

static void require(bool holds, const Error *error) {
    if (!holds) {
        (void)fprintf(stderr, "the script failed: %s\n", error->message);
        abort();
    }
}

static void pass_token(void *context, int32_t token) {
    const Turn *turn = context;
    turn->listener.token(turn->listener.context, token);
}

static void record_end(void *context, const Ending *ending) {
    Turn *turn = context;
    const Timings *timings = &ending->timings;
    FILE *record = fopen(json_member_text(turn->script, "record"), "a");
    require(record != NULL, &(Error){.message = "cannot write the record"});
    (void)fprintf(record, "{\"turn\": %d, \"prompt\": %d, \"reused\": %d, \"reply\": %d}\n", turn->number,
                  timings->cache_n + timings->prompt_n, timings->cache_n, timings->predicted_n);
    (void)fclose(record);
    turn->listener.end(turn->listener.context, ending);
    json_object_put(turn->script);
    free(turn);
}

static int choose_turn(const Json *turns, const char *prompt) {
    int chosen = 0;
    for (size_t number = 0; number < json_length(turns); number++) {
        const Json *cues = json_member(json_object_array_get_idx(turns, number), "after");
        bool is_due = true;
        for (size_t cue = 0; cue < json_length(cues); cue++) {
            is_due &= strstr(prompt, json_object_get_string(json_object_array_get_idx(cues, cue))) != NULL;
        }
        chosen = is_due ? (int)number : chosen;
    }
    return chosen;
}

static TokenList compose(const Tokenizer *tokenizer, const Json *turn, const char *prompt) {
    Buffer text = {0};
    if (text_ends_with(prompt, "<think>\n")) {
        buffer_printf(&text, "%s\n</think>\n\n", json_member_text(turn, "think"));
    }
    buffer_printf(&text, "%s<|im_end|>", json_member_text(turn, "say"));
    Error error = {0};
    TokenList tokens = {0};
    require(buffer_check(&text, &error) &&
                tokenizer_encode(tokenizer, text.data, text.length, (EncodeOptions){0}, &tokens, &error),
            &error);
    buffer_free(&text);
    return tokens;
}

RequestId scripted_submit(Engine *engine, const Request *request, Error *error) {
    const Tokenizer *tokenizer = engine_tokenizer(engine);
    Buffer prompt = {0};
    for (int index = 0; index < request->token_count; index++) {
        buffer_append_text(&prompt, tokenizer_bytes(tokenizer, request->tokens[index], NULL));
    }
    Turn *turn = malloc(sizeof *turn);
    require(turn != NULL, &(Error){.message = "out of memory"});
    *turn = (Turn){.script = json_read_object(getenv("TEST_SCRIPT"), error), .listener = request->listener};
    require(turn->script != NULL, error);
    const Json *turns = json_member(turn->script, "turns");
    turn->number = choose_turn(turns, buffer_text(&prompt));
    TokenList reply =
        compose(tokenizer, json_object_array_get_idx(turns, (size_t)turn->number), buffer_text(&prompt));

    Request scripted = *request;
    scripted.cutoff = (Cutoff){.once = -1, .unless = -1, .tokens = reply.ids, .token_count = reply.count};
    scripted.listener = (Listener){.token = pass_token, .end = record_end, .context = turn};
    RequestId id = real_submit(engine, &scripted, error);
    if (id == 0) {
        json_object_put(turn->script);
        free(turn);
    }
    token_list_free(&reply);
    buffer_free(&prompt);
    return id;
}
