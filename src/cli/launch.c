// `dunlin launch`: a coding agent, on a model that runs in the background.
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numbers.h"
#include "base/suggestion.h"
#include "cli/agents/agent.h"
#include "cli/background/background.h"
#include "cli/last_model.h"
#include "cli/page.h"
#include "cli/reply_options.h"
#include "cli/terminal.h"
#include "cli/verbs.h"
#include "hub/environment.h"

#define AGENT_NAMES "claude|codex|opencode|pi|hermes|page"

enum {
    LONGEST_REPLY = 32000,
    REPLIES_PER_CONTEXT = 4, // an agent keeps room for one reply free, so that must be a small part
};

typedef struct LaunchOptions {
    ModelOptions model;
    ListenOptions listen;
    ReplyFlags reply;
} LaunchOptions;

// ---- Agents ----

static const Agent *take_agent(Operands *operands, Error *error) {
    Suggestion suggestion = {.typed = operands_take(operands)};
    if (suggestion.typed == NULL) {
        error_write(error, ERROR_INVALID, "name an agent: " AGENT_NAMES);
        return NULL;
    }
    for (const Agent *const *agent = AGENTS; *agent != NULL; agent++) {
        if (strcmp((*agent)->name, suggestion.typed) == 0) {
            return *agent;
        }
        suggestion_consider(&suggestion, (*agent)->name);
    }
    error_write(error, ERROR_INVALID, "'%s' is not one of " AGENT_NAMES "%s", suggestion.typed,
                suggestion_phrase(suggestion.best).text);
    return NULL;
}

// Before anything is downloaded or loaded for it.
static bool check_installed(const Agent *agent, Error *error) {
    bool found = false;
    for (const char *folder = environment_text("PATH"); folder != NULL && !found;) {
        int length = (int)strcspn(folder, ":");
        char *path = text_format(error, "%.*s%s%s", length, folder, length > 0 ? "/" : "", agent->name);
        found = path != NULL && access(path, X_OK) == 0 && !path_is_folder(path);
        free(path);
        folder = folder[length] == ':' ? folder + length + 1 : NULL;
    }
    return found || error_set(error, ERROR_NOT_FOUND, "%s is not installed, or not on PATH: run '%s'",
                              agent->title, agent->installation);
}

static bool check_context(const Agent *agent, int context, const char *remedy, Error *error) {
    return context >= agent->least_context ||
           error_set(error, ERROR_INVALID,
                     "%s needs a context of %d tokens, and would get %d: %s; --force starts it all the same",
                     agent->title, agent->least_context, context, remedy);
}

// An agent that obeys the proxy variables would send its prompts, and the key, to the proxy.
static bool bypass_proxy(const char *url, Error *error) {
    const char *host = url + strlen("http://");
    host += host[0] == '[';
    int length = (int)strcspn(host, host[-1] == '[' ? "]" : ":");
    const char *others = environment_text(environment_text("no_proxy") != NULL ? "no_proxy" : "NO_PROXY");
    if (others != NULL && strcmp(others, "*") == 0) {
        return true;
    }
    char *hosts = text_format(error, "%s%s%.*s", others ? others : "", others ? "," : "", length, host);
    bool set = hosts != NULL &&
               agent_set_variables((Variable[]){{"no_proxy", hosts}, {"NO_PROXY", hosts}, {0}}, error);
    free(hosts);
    return set;
}

static void introduce(const Agent *agent, const Connection *connection) {
    terminal_say("Opening %s on %s at %s, with a context of %d tokens. 'dunlin stop' ends the server.",
                 agent->title, connection->name, connection->client.url, connection->context);
    if (agent->lacks != NULL) {
        terminal_say("A local model cannot serve %s.", agent->lacks);
    }
}

static bool takes_pictures(const Json *model) {
    const Json *inputs = json_member(model, "input_modalities");
    for (size_t index = 0; index < json_length(inputs); index++) {
        const char *input = json_object_get_string(json_object_array_get_idx(inputs, index));
        if (input != NULL && strcmp(input, "image") == 0) {
            return true;
        }
    }
    return false;
}

// Returns only on failure. The agent takes this process over, with its hold on the server.
static bool become(const Agent *agent, const Connection *connection, const Operands *operands, Error *error) {
    const GivenFlag *effort = flag_list_find(&operands->given, "--reasoning-effort");
    Endpoint endpoint = {
        .url = connection->client.url,
        .key = connection->client.key,
        .model = connection->name,
        .context = connection->context,
        .longest_reply = min_int(LONGEST_REPLY, connection->context / REPLIES_PER_CONTEXT),
        .takes_pictures = takes_pictures(connection->model),
        .effort = effort != NULL ? effort->text : NULL,
    };
    Words words = {0};
    words_add(&words, "%s", agent->name);
    bool ready = agent_set_variables((Variable[]){{"DUNLIN_API_KEY", endpoint.key}, {0}}, error) &&
                 bypass_proxy(endpoint.url, error) && agent->prepare(&endpoint, &words, error);
    for (int index = 0; index < operands->count; index++) {
        words_add(&words, "%s", operands->words[index]);
    }
    if (ready && words_check(&words, error)) {
        introduce(agent, connection);
        (void)signal(SIGPIPE, SIG_DFL);
        (void)signal(SIGXFSZ, SIG_DFL);
        execvp(agent->name, words.items);
        error_write_errno(error, "cannot run %s", agent->name);
    }
    words_free(&words);
    return false;
}

static bool open_agent(const Agent *agent, const LaunchOptions *options, const Operands *operands,
                       Error *error) {
    const ModelOptions *model = &options->model;
    Wish wish = {.model = model, .listen = &options->listen, .given = &operands->given, .all_memory = true};
    Connection connection;
    bool opened = background_connect(&wish, &connection, error) &&
                  (json_object_get_boolean(json_member(connection.model, "chat")) ||
                   error_set(error, ERROR_UNSUPPORTED, "%s has no chat template, which an agent needs",
                             connection.name)) &&
                  (model->force ||
                   check_context(agent, connection.context,
                                 connection.instance.manager == MANAGER_DUNLIN
                                     ? "choose a model with a longer one; if memory is what is short, choose "
                                       "a smaller model, or add --kv-format int8 or a larger --max-memory"
                                     : "start that server with a longer one, or run 'dunlin stop'",
                                 error)) &&
                  last_model_remember(model->name, error) && become(agent, &connection, operands, error);
    connection_close(&connection);
    return opened;
}

// `*recalled` is set if the name had to be made, and the caller frees it.
static bool choose_model(ModelOptions *model, const Operands *operands, char **recalled, Error *error) {
    model->name = model->name != NULL ? model->name : operands->default_model;
    if (model->name == NULL) {
        model->name = *recalled = last_model_recall(model, error);
    }
    return model->name != NULL;
}

static bool launch_agent(LaunchOptions *options, Operands *operands, Error *error) {
    ModelOptions *model = &options->model;
    const Agent *agent = take_agent(operands, error);
    if (agent == NULL) {
        return false;
    }
    if (operands->count > operands->literal_count) {
        return error_set(error, ERROR_INVALID,
                         "unexpected argument '%s': a model goes after --model, and the agent's own after --",
                         operands->words[0]);
    }
    char *recalled = NULL;
    bool opened = check_installed(agent, error) &&
                  (model->max_context == 0 || model->force ||
                   check_context(agent, (int)model->max_context, "raise --max-context", error)) &&
                  choose_model(model, operands, &recalled, error) &&
                  open_agent(agent, options, operands, error);
    free(recalled);
    return opened;
}

// ---- The chat page ----

static bool open_page_for_model(LaunchOptions *options, const Operands *operands, Error *error) {
    Wish wish = {
        .model = &options->model, .listen = &options->listen, .given = &operands->given, .all_memory = true};
    Connection connection = {0};
    char *recalled = NULL;
    bool opened = choose_model(&options->model, operands, &recalled, error) &&
                  background_connect(&wish, &connection, error) &&
                  last_model_remember(options->model.name, error);
    if (opened) {
        // The browser may outlive the page by weeks.
        instance_let_go(&connection.instance);
        opened = page_open(connection.client.url, connection.client.key, error);
    }
    connection_close(&connection);
    free(recalled);
    return opened;
}

// The page has a model picker, so with no flags any server will do.
static bool launch_page(LaunchOptions *options, const Operands *operands, Error *error) {
    const FlagList *given = &operands->given;
    bool has_flags = given->count > 0 && !given->items[given->count - 1].from_settings;
    Instances running = {0};
    ApiKey key = {0};
    bool opened = operands_end(operands, error) && (has_flags || instances_list(&running, error));
    if (opened && running.count > 0) {
        opened = key_find(NULL, &key, error) && page_open(running.items[0].url, key.text, error);
    } else if (opened) {
        opened = open_page_for_model(options, operands, error);
    }
    key_free(&key);
    instances_free(&running);
    return opened;
}

static bool launch(void *options, Operands *operands, Error *error) {
    if (operands->count > 0 && strcmp(operands->words[0], "page") == 0) {
        operands_take(operands);
        return launch_page(options, operands, error);
    }
    return launch_agent(options, operands, error);
}

static const FlagGroup GROUPS[] = {
    {"Model (default: the last one launched, or else the best that fits)", model_flags,
     offsetof(LaunchOptions, model)},
    {"Server", listen_flags, offsetof(LaunchOptions, listen)},
    {"Engine", engine_flags, offsetof(LaunchOptions, model)},
    {"Replies, unless the agent says otherwise (default: what the model recommends)", reply_flags,
     offsetof(LaunchOptions, reply)},
    {0},
};

const Verb launch_verb = {
    .name = "launch",
    .operands = "AGENT [-- ARGS]",
    .summary = "Open a coding agent (claude, codex, opencode, pi, hermes) or the chat page (page).",
    .examples = "  dunlin launch claude\n"
                "  dunlin launch codex --model qwen3.5:9b --reasoning-effort low\n"
                "  dunlin launch claude -- --continue\n"
                "  dunlin launch page\n",
    .groups = GROUPS,
    .options_size = sizeof(LaunchOptions),
    .run = launch,
};
