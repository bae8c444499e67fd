// Codex. Each -c overrides one setting, with a value in TOML, whose strings JSON can spell.
#include "cli/agents/agent.h"
#include "server/wire.h"

static void set_text(Words *words, const char *name, const char *text) {
    Buffer value = {0};
    wire_text(&value, NULL, text);
    words_add(words, "-c");
    words_add(words, "%s=%s", name, buffer_text(&value));
    words->failed |= value.failed;
    buffer_free(&value);
}

static void set_number(Words *words, const char *name, int number) {
    words_add(words, "-c");
    words_add(words, "%s=%d", name, number);
}

static bool prepare(const Endpoint *endpoint, Words *words, Error *error) {
    (void)error;
    set_text(words, "model", endpoint->model);
    set_text(words, "model_provider", "dunlin");
    words_add(words, "-c");
    words_add(words,
              "model_providers.dunlin={name=\"Dunlin\",base_url=\"%s/v1\",env_key=\"DUNLIN_API_KEY\","
              "wire_api=\"responses\",stream_idle_timeout_ms=%d}",
              endpoint->url, AGENT_PATIENCE_MILLISECONDS);
    // No error makes it compact, so it must do so early enough for the summary and one more result to fit.
    set_number(words, "model_context_window", endpoint->context);
    set_number(words, "model_auto_compact_token_limit", endpoint->context - endpoint->longest_reply);
    set_text(words, "web_search", "disabled");
    if (endpoint->effort != NULL) {
        set_text(words, "model_reasoning_effort", endpoint->effort);
    }
    return true;
}

const Agent codex_agent = {
    .name = "codex",
    .title = "Codex",
    .installation = "npm install -g @openai/codex",
    .least_context = 32 << 10,
    .lacks = "web search, and all that needs an OpenAI account",
    .prepare = prepare,
};
