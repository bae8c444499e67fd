#include "server/logprobs.h"

#include <math.h>

#include "base/utf8.h"
#include "server/wire.h"

// JSON has no infinity. OpenAI writes this for a token that is all but impossible.
#define LOWEST_LOGPROB (-9999.0F)

TokenRun logprobs_take_unsent(const Answer *answer, int choice) {
    int *sent = &answer->place->scored_counts[choice];
    TokenRun run = {choice, *sent, answer->replies[choice]->scored_count};
    *sent = run.end;
    return run;
}

static const ScoredToken *token_at(const Answer *answer, TokenRun run, int index) {
    return (const ScoredToken *)(const void *)answer->replies[run.choice]->scores.data + index;
}

static void write_logprob(const char *key, float logprob, Buffer *out) {
    wire_float(out, key, fmaxf(logprob, LOWEST_LOGPROB));
}

// Leaves the object open.
static void open_token(const Answer *answer, TokenLogprob token, Buffer *out) {
    size_t length = 0;
    const char *bytes = tokenizer_bytes(answer->tokenizer, token.token, &length);
    wire_open_object(out, NULL);
    wire_bytes(out, "token", bytes, length);
    write_logprob("logprob", token.logprob, out);
    wire_open_array(out, "bytes");
    for (size_t i = 0; i < length; i++) {
        wire_integer(out, NULL, (unsigned char)bytes[i]);
    }
    wire_close_array(out);
}

void logprobs_write_list(const Answer *answer, TokenRun run, const char *key, Buffer *out) {
    wire_open_array(out, key);
    for (int index = run.first; index < run.end; index++) {
        const Logprobs *logprobs = &token_at(answer, run, index)->logprobs;
        open_token(answer, logprobs->drawn, out);
        wire_open_array(out, "top_logprobs");
        for (int i = 0; i < logprobs->alternative_count; i++) {
            open_token(answer, logprobs->alternatives[i], out);
            wire_close_object(out);
        }
        wire_close_array(out);
        wire_close_object(out);
    }
    wire_close_array(out);
}

// This shape has no place for bytes, so a part of a character is spelt out: "bytes:\xe2\x80".
static void write_spelt(const Answer *answer, int32_t token, Buffer *out) {
    size_t length = 0;
    const char *bytes = tokenizer_bytes(answer->tokenizer, token, &length);
    if (utf8_is_valid(bytes, length)) {
        wire_bytes(out, NULL, bytes, length);
        return;
    }
    Buffer spelt = {0};
    buffer_append_text(&spelt, "bytes:");
    for (size_t i = 0; i < length; i++) {
        buffer_printf(&spelt, "\\x%02x", (unsigned char)bytes[i]);
    }
    wire_text(out, NULL, buffer_text(&spelt));
    out->failed |= spelt.failed;
    buffer_free(&spelt);
}

static void write_member(const Answer *answer, TokenLogprob token, Buffer *out) {
    write_spelt(answer, token.token, out);
    wire_make_key(out);
    write_logprob(NULL, token.logprob, out);
}

// The token that was drawn is always among them.
static void write_alternatives(const Answer *answer, const Logprobs *logprobs, Buffer *out) {
    bool has_drawn = false;
    wire_open_object(out, NULL);
    for (int i = 0; i < logprobs->alternative_count; i++) {
        write_member(answer, logprobs->alternatives[i], out);
        has_drawn |= logprobs->alternatives[i].token == logprobs->drawn.token;
    }
    if (!has_drawn) {
        write_member(answer, logprobs->drawn, out);
    }
    wire_close_object(out);
}

void logprobs_write_columns(const Answer *answer, TokenRun run, const char *key, Buffer *out) {
    wire_open_object(out, key);
    wire_open_array(out, "tokens");
    for (int index = run.first; index < run.end; index++) {
        write_spelt(answer, token_at(answer, run, index)->logprobs.drawn.token, out);
    }
    wire_close_array(out);
    wire_open_array(out, "token_logprobs");
    for (int index = run.first; index < run.end; index++) {
        write_logprob(NULL, token_at(answer, run, index)->logprobs.drawn.logprob, out);
    }
    wire_close_array(out);
    wire_open_array(out, "top_logprobs");
    for (int index = run.first; index < run.end; index++) {
        write_alternatives(answer, &token_at(answer, run, index)->logprobs, out);
    }
    wire_close_array(out);
    wire_open_array(out, "text_offset");
    for (int index = run.first; index < run.end; index++) {
        wire_integer(out, NULL, token_at(answer, run, index)->offset);
    }
    wire_close_array(out);
    wire_close_object(out);
}
