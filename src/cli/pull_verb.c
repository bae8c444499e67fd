// `dunlin pull`: a model onto this disk.
#include "cli/model_options.h"
#include "cli/pull.h"
#include "cli/verbs.h"

typedef struct PullOptions {
    ModelOptions model;
    bool no_draft;
} PullOptions;

static const Flag pull_flags[] = {
    {"--no-draft", NULL, "leave out the draft that was published for the model", flag_read_switch,
     .offset = offsetof(PullOptions, no_draft)},
    {0},
};

static bool pull(void *context, Operands *operands, Error *error) {
    PullOptions *pulling = context;
    ModelOptions *options = &pulling->model;
    Device device;
    return model_take_name(options, operands, error) && operands_end(operands, error) &&
           backend_find_device(options->backend, &device, error) &&
           cli_pull(options->name, &device, options->force, !pulling->no_draft, error);
}

const Verb pull_verb = {
    .name = "pull",
    .operands = "MODEL",
    .summary = "Download or update a model and its draft, and print its path.",
    .examples = "  dunlin pull HuggingFaceTB/SmolLM2-360M-Instruct\n",
    .groups = (const FlagGroup[]){{"Model", model_flags, offsetof(PullOptions, model)},
                                  {"Pulling", pull_flags, 0},
                                  {0}},
    .options_size = sizeof(PullOptions),
    .run = pull,
};
