// `dunlin rm`: a downloaded model off this disk.
#include "cli/verbs.h"
#include "hub/hub.h"

typedef struct RemoveOptions {
    const char *name; // borrowed from the command line
} RemoveOptions;

static bool remove_models(void *context, Operands *operands, Error *error) {
    const RemoveOptions *options = context;
    const char *name = options->name != NULL ? options->name : operands_take(operands);
    if (name == NULL) {
        return error_set(error, ERROR_INVALID, "name a model; 'dunlin ls' lists them");
    }
    for (; name != NULL; name = operands_take(operands)) {
        uint64_t freed = 0;
        if (!hub_remove(name, &freed, error)) {
            return false;
        }
        printf("Deleted %s (%s)\n", name, size_text(freed).text);
    }
    return true;
}

static const Flag remove_flags[] = {
    {"--model", "MODEL", "the model, in place of the first argument", flag_read_text,
     .offset = offsetof(RemoveOptions, name)},
    {0},
};

const Verb rm_verb = {
    .name = "rm",
    .operands = "MODEL...",
    .summary = "Delete a downloaded variant, or a whole repository.",
    .examples = "  dunlin rm smollm2:360m\n  dunlin rm unsloth/Qwen3.5-4B-GGUF:Q8_0\n",
    .groups = (const FlagGroup[]){{"Model", remove_flags, 0}, {0}},
    .options_size = sizeof(RemoveOptions),
    .run = remove_models,
};
