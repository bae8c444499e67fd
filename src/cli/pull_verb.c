// `dunlin pull`: a model onto this disk.
#include "cli/model_options.h"
#include "cli/pull.h"
#include "cli/verbs.h"

static bool pull(void *context, Operands *operands, Error *error) {
    ModelOptions *options = context;
    Device device;
    return model_take_name(options, operands, error) && operands_end(operands, error) &&
           backend_find_device(options->backend, &device, error) &&
           cli_pull(options->name, &device, options->force, error);
}

const Verb pull_verb = {
    .name = "pull",
    .operands = "MODEL",
    .summary = "Download a model, or its newest revision, and print its path.",
    .examples = "  dunlin pull HuggingFaceTB/SmolLM2-360M-Instruct\n",
    .groups = (const FlagGroup[]){{"Model", model_flags, 0}, {0}},
    .options_size = sizeof(ModelOptions),
    .run = pull,
};
