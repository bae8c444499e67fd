// `dunlin run`: one answer, or a chat.
#include <string.h>
#include <unistd.h>

#include "cli/chat.h"
#include "cli/listen_options.h"
#include "cli/reply_options.h"
#include "cli/speak.h"
#include "cli/verbs.h"

typedef struct RunOptions {
    ModelOptions model;
    ReplyFlags reply;
    ListenOptions listen;
    const char *system;
    bool raw;
    bool timings;
} RunOptions;

static bool read_input(Buffer *prompt, Error *error) {
    char block[4096];
    while (!feof(stdin) && !ferror(stdin) && !prompt->failed) {
        buffer_append(prompt, block, fread(block, 1, sizeof block, stdin));
    }
    return !ferror(stdin) || error_from_errno(error, "cannot read the prompt");
}

// The operands joined by spaces, with a lone "-" standing for stdin. No operands are the same as "-".
static bool gather_prompt(const Operands *operands, Buffer *prompt, Error *error) {
    bool read = operands->count > 0 || read_input(prompt, error);
    for (int i = 0; read && i < operands->count; i++) {
        buffer_append_text(prompt, i > 0 ? " " : "");
        if (strcmp(operands->words[i], "-") == 0) {
            read = read_input(prompt, error);
        } else {
            buffer_append_text(prompt, operands->words[i]);
        }
    }
    return read && buffer_check(prompt, error) &&
           (prompt->length > 0 || error_set(error, ERROR_INVALID, "the prompt is empty"));
}

static bool answer_once(const RunOptions *options, const ServedModel *model, const Buffer *prompt,
                        Order *order, Error *error) {
    bool ready = false;
    if (options->raw || (model->template == NULL && options->system == NULL)) {
        ready = order_encode(order, model, prompt->data, prompt->length, error);
    } else {
        Message *message = conversation_add_message(&order->conversation, ROLE_USER, error);
        ready = message != NULL && message_add_text(message, prompt->data, prompt->length, error) &&
                order_render(order, model, error);
    }
    return ready && speak(model, order, (SpeakOptions){.show_timings = options->timings}, error);
}

// An empty prompt asks for a chat.
static bool converse(const RunOptions *options, const Buffer *prompt, Error *error) {
    ServedModel *model = model_open_for_replies(&options->model, &options->reply, error);
    if (model == NULL) {
        return false;
    }
    Order order = order_start(model);
    bool well = options->system == NULL ||
                conversation_add_text(&order.conversation, ROLE_SYSTEM, options->system, error);
    if (well && prompt->length > 0) {
        well = answer_once(options, model, prompt, &order, error);
    } else if (well && model->template == NULL) {
        well = error_set(error, ERROR_UNSUPPORTED, "a chat needs a chat template: give a PROMPT to complete");
    } else if (well) {
        well = chat_run(model, &order, error);
    }
    order_free(&order);
    served_model_free(model);
    return well;
}

static bool run(void *context, Operands *operands, Error *error) {
    RunOptions *options = context;
    if (!model_take_name(&options->model, operands, error)) {
        return false;
    }
    bool chatting = operands->count == 0 && isatty(STDIN_FILENO);
    if (options->raw && (chatting || options->system != NULL)) {
        return error_set(error, ERROR_INVALID, "--raw needs a PROMPT, and takes no --system");
    }
    Buffer prompt = {0};
    bool well = (chatting || gather_prompt(operands, &prompt, error)) && converse(options, &prompt, error);
    buffer_free(&prompt);
    return well;
}

static const Flag RUN_FLAGS[] = {
    {"--system", "TEXT", "a system message to begin with", flag_read_text,
     .offset = offsetof(RunOptions, system)},
    {"--raw", NULL, "complete the prompt as it stands, without the chat template", flag_read_switch,
     .offset = offsetof(RunOptions, raw)},
    {"--timings", NULL, "print token counts and speed after the answer", flag_read_switch,
     .offset = offsetof(RunOptions, timings)},
    {0},
};

static const FlagGroup GROUPS[] = {
    {"Model", model_flags, offsetof(RunOptions, model)},
    {"Prompt", RUN_FLAGS, 0},
    {"Replies (default: what the model recommends)", reply_flags, offsetof(RunOptions, reply)},
    {"Engine", engine_flags, offsetof(RunOptions, model)},
    {"Server (taken so that one set of flags suits 'serve' too; 'run' opens no port)", listen_flags,
     offsetof(RunOptions, listen)},
    {0},
};

const Verb run_verb = {
    .name = "run",
    .alias = "chat",
    .operands = "MODEL [PROMPT]",
    .summary = "Answer a prompt, or chat.",
    .examples = "  dunlin run HuggingFaceTB/SmolLM2-360M-Instruct \"Why is the sky blue?\"\n"
                "  dunlin run model.gguf\n"
                "  git diff | dunlin run model.gguf \"Review this:\" -\n",
    .groups = GROUPS,
    .options_size = sizeof(RunOptions),
    .run = run,
};
