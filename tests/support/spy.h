// An engine whose back end is watched: each step is checked against the limits and shown to the test.
// One may be open at a time. Hooks and listeners run on the engine's thread, so they note and do not assert.
#pragma once

#include "engine/engine.h"
#include "support/backends.h"

enum {
    REPLY_MOST_TOKENS = 512
};

typedef struct SpyOptions {
    EngineOptions engine;
    const TestBackend *backend; // NULL: the processor's best
    int rows;                   // lower limits for a step; 0 keeps the engine's
    int generated_rows;
    int prompt_grain; // 0 keeps the back end's
    bool exact;       // as in BackendOptions

    void *context;
    // Each may be NULL. `on_step` follows each step, and fails it by returning false.
    bool (*on_step)(void *context, const Step *step);
    void (*on_output)(void *context, const Sampling *sampling, const float *logits, int count,
                      int32_t *token);
    // For each output of a step of a draft's own, which is shown to neither of the others.
    void (*on_draft_output)(void *context, const Step *step, int output, const float *logits, int count);
} SpyOptions;

Engine *spy_open(const char *path, const SpyOptions *options);

// Waits until the engine is idle, checks that every page is accounted for, and closes it.
void spy_close(Engine *engine);

// Waits until no request is left, and checks the same.
void spy_settle(Engine *engine);

// Steps since the engine was opened, and the rows in them.
int spy_step_count(void);
int spy_row_count(void);

// Notes a broken rule, which fails the test at the next spy_settle.
void spy_expect(bool holds, const char *rule);

typedef struct HeardReply {
    RequestId id;
    int32_t tokens[REPLY_MOST_TOKENS];
    int count;
    Logprobs logprobs[REPLY_MOST_TOKENS]; // if the request asks for them
    int logprob_count;
    int first_step; // spy_step_count at its first token, and at its end
    int last_step;
    bool ended;
    Ending ending;
} HeardReply;

// Greedy, without penalties, and deaf to end tokens.
Request plain_request(const int32_t *tokens, int count, int max_tokens);

// From any thread. False if the request is refused.
bool reply_submit(Engine *engine, Request request, HeardReply *reply, Error *error);
// The same, where a refusal breaks a rule.
void reply_start(Engine *engine, Request request, HeardReply *reply);
void reply_cancel(Engine *engine, const HeardReply *reply);
void reply_await(HeardReply *reply);

// Starts a reply and waits for it.
HeardReply reply_to(Engine *engine, Request request);

void assert_same_reply(const HeardReply *actual, const HeardReply *expected);

// Tokens that every fixture has.
void random_tokens(uint64_t seed, int32_t *tokens, int count);
