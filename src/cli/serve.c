// `dunlin serve`: a model behind HTTP.
#include "cli/key.h"
#include "cli/listen_options.h"
#include "cli/reply_options.h"
#include "cli/terminal.h"
#include "cli/verbs.h"
#include "server/server.h"

typedef struct ServeOptions {
    ModelOptions model;
    ListenOptions listen;
    ReplyFlags reply;
    Key key;
} ServeOptions;

static ServedModel *load(void *context, Error *error) {
    const ServeOptions *options = context;
    ServedModel *model = model_open_for_replies(&options->model, &options->reply, error);
    if (model != NULL) {
        terminal_say("%s", engine_facts(model->engine)->budget);
    }
    return model;
}

static void announce(void *context, const char *url) {
    const ServeOptions *options = context;
    if (!access_is_loopback(options->listen.host)) {
        terminal_say("Other machines can reach this server, and the key and all text travel unencrypted");
    }
    terminal_say("Listening on %s/v1 with the API key in %s", url, options->key.source);
}

static bool serve(void *context, Operands *operands, Error *error) {
    ServeOptions *options = context;
    if (!model_take_name(&options->model, operands, error)) {
        return false;
    }
    if (operands->count > 0) {
        return error_set(error, ERROR_UNSUPPORTED, "a server holds one model: start another for '%s'",
                         operands->words[0]);
    }
    ServerOptions server = {
        .host = options->listen.host,
        .port = options->listen.port,
        .access = options->listen.access,
        .logger = terminal_logger(),
        .load = load,
        .on_ready = announce,
        .context = options,
    };
    server.access.networked = !access_is_loopback(server.host);
    bool served = key_find(options->listen.access.key, &options->key, error);
    server.access.key = options->key.text;
    served = served && server_run(&server, error);
    key_free(&options->key);
    return served;
}

static const FlagGroup GROUPS[] = {
    {"Model", model_flags, offsetof(ServeOptions, model)},
    {"Server", listen_flags, offsetof(ServeOptions, listen)},
    {"Engine", engine_flags, offsetof(ServeOptions, model)},
    {"Replies, unless a request says otherwise (default: what the model recommends)", reply_flags,
     offsetof(ServeOptions, reply)},
    {0},
};

const Verb serve_verb = {
    .name = "serve",
    .operands = "MODEL",
    .summary = "Serve a model through OpenAI's and Anthropic's APIs.",
    .examples = "  dunlin serve HuggingFaceTB/SmolLM2-360M-Instruct\n"
                "  dunlin serve model.gguf --port 9000 --max-context 32K\n",
    .groups = GROUPS,
    .options_size = sizeof(ServeOptions),
    .run = serve,
};
