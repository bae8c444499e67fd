// Claude Code. An `env` block in the user's settings outranks the environment, and --settings outranks both.
#include <string.h>

#include "cli/agents/agent.h"
#include "server/wire.h"

// Its levels begin at low.
static const char *level_for(const char *effort) {
    if (effort == NULL || strcmp(effort, "none") == 0) {
        return NULL;
    }
    return strcmp(effort, "minimal") == 0 ? "low" : effort;
}

static void write_settings(const Variable *variables, Buffer *out) {
    wire_open_object(out, NULL);
    wire_open_object(out, "env");
    for (const Variable *variable = variables; variable->name != NULL; variable++) {
        if (variable->value != NULL) {
            wire_text(out, variable->name, variable->value);
        }
    }
    wire_close_object(out);
    wire_open_object(out, "permissions");
    // Auto mode has the server judge each tool call, and Dunlin gives no verdict that no check produced.
    wire_text(out, "disableAutoMode", "disable");
    wire_open_array(out, "deny");
    wire_text(out, NULL, "WebSearch");
    wire_close_array(out);
    wire_close_object(out);
    wire_close_object(out);
}

static bool prepare(const Endpoint *endpoint, Words *words, Error *error) {
    NumberText context = number_text(endpoint->context);
    NumberText longest_reply = number_text(endpoint->longest_reply);
    NumberText patience = number_text(AGENT_PATIENCE_MILLISECONDS);
    bool thinks = endpoint->effort == NULL || strcmp(endpoint->effort, "none") != 0;
    const Variable variables[] = {
        {"ANTHROPIC_BASE_URL", endpoint->url},
        {"ANTHROPIC_AUTH_TOKEN", endpoint->key},
        {"ANTHROPIC_API_KEY", ""},
        {"CLAUDE_CODE_USE_BEDROCK", "0"},
        {"CLAUDE_CODE_USE_VERTEX", "0"},
        {"CLAUDE_CODE_USE_FOUNDRY", "0"},
        {"ANTHROPIC_MODEL", endpoint->model},
        {"ANTHROPIC_DEFAULT_OPUS_MODEL", endpoint->model},
        {"ANTHROPIC_DEFAULT_SONNET_MODEL", endpoint->model},
        {"ANTHROPIC_DEFAULT_HAIKU_MODEL", endpoint->model},
        {"CLAUDE_CODE_SUBAGENT_MODEL", endpoint->model},
        {"CLAUDE_CODE_MAX_CONTEXT_TOKENS", context.text},
        {"CLAUDE_CODE_MAX_OUTPUT_TOKENS", longest_reply.text},
        {"CLAUDE_CODE_EFFORT_LEVEL", level_for(endpoint->effort)},
        {"MAX_THINKING_TOKENS", thinks ? NULL : "0"},
        {"API_TIMEOUT_MS", patience.text},
        {"CLAUDE_STREAM_IDLE_TIMEOUT_MS", patience.text},
        // The first changes the start of every prompt, and the next two send prompts that nobody asked for.
        {"CLAUDE_CODE_ATTRIBUTION_HEADER", "0"},
        {"CLAUDE_CODE_DISABLE_TERMINAL_TITLE", "1"},
        {"CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION", "false"},
        {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"},
        {0},
    };
    Buffer settings = {0};
    write_settings(variables, &settings);
    words_add(words, "--settings");
    // The environment serves too, for a user whose own --settings replaces these.
    bool prepared = agent_add_file(&settings, ".json", words, error) && agent_set_variables(variables, error);
    buffer_free(&settings);
    return prepared;
}

const Agent claude_agent = {
    .name = "claude",
    .title = "Claude Code",
    .installation = "npm install -g @anthropic-ai/claude-code",
    .least_context = 48 << 10,
    .lacks = "web search, auto mode, and all that needs an Anthropic account",
    .prepare = prepare,
};
