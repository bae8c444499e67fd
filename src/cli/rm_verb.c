// `dunlin rm`: a downloaded model off this disk.
#include <unistd.h>

#include "cli/verbs.h"
#include "hub/hub.h"
#include "hub/removal.h"

typedef struct RemoveOptions {
    const char *name; // borrowed from the command line
    bool outdated;
    bool yes;
} RemoveOptions;

// Only a yes is a yes: no answer, as in a script, keeps the files.
static bool confirm(const char *what, const Removal *removal, Error *error) {
    (void)fprintf(stderr, "Delete %s%s, which frees %s? [y/N] ", what, removal->name.text,
                  size_text(removal->size).text);
    char answer[64] = "";
    if (fgets(answer, sizeof answer, stdin) == NULL || !isatty(STDIN_FILENO)) {
        (void)fputc('\n', stderr);
    }
    return answer[0] == 'y' || answer[0] == 'Y' ||
           error_set(error, ERROR_INVALID, "nothing was deleted; --yes deletes without asking");
}

static bool remove_model(const RemoveOptions *options, const char *name, Error *error) {
    const char *what = options->outdated ? "the outdated files of " : "";
    Removal removal = {0};
    bool fine = removal_plan(name, options->outdated, &removal, error);
    if (fine && removal.paths.length == 0) {
        printf("%s has no outdated files\n", removal.name.text);
    } else if (fine) {
        fine = (options->yes || confirm(what, &removal, error)) && removal_carry_out(&removal, error);
        if (fine) {
            printf("Deleted %s%s (%s)\n", what, removal.name.text, size_text(removal.size).text);
        }
    }
    removal_free(&removal);
    return fine;
}

static bool remove_models(void *context, Operands *operands, Error *error) {
    const RemoveOptions *options = context;
    const char *name = options->name != NULL ? options->name : operands_take(operands);
    if (name == NULL) {
        return error_set(error, ERROR_INVALID, "name a model; 'dunlin ls' lists them");
    }
    for (; name != NULL; name = operands_take(operands)) {
        if (!remove_model(options, name, error)) {
            return false;
        }
    }
    return true;
}

static const Flag remove_flags[] = {
    {"--model", "MODEL", "the model, in place of the first argument", flag_read_text,
     .offset = offsetof(RemoveOptions, name)},
    {"--outdated", NULL, "delete only the files that a later pull has replaced", flag_read_switch,
     .offset = offsetof(RemoveOptions, outdated)},
    {"--yes", NULL, "do not ask first", flag_read_switch, .offset = offsetof(RemoveOptions, yes)},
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
