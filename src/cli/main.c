#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/suggestion.h"
#include "cli/help.h"
#include "cli/settings.h"
#include "cli/terminal.h"
#include "cli/verbs.h"

enum {
    EXIT_USAGE = 2
};

const Verb *const verbs[] = {
    &launch_verb, &run_verb,   &serve_verb,  &ps_verb,          &logs_verb,
    &stop_verb,   &pull_verb,  &ls_verb,     &rm_verb,          &inspect_verb,
    &bench_verb,  &cache_verb, &doctor_verb, &completions_verb, NULL,
};

const Verb *verb_find(const char *name) {
    for (const Verb *const *verb = verbs; *verb != NULL; verb++) {
        if (strcmp((*verb)->name, name) == 0 || ((*verb)->alias && strcmp((*verb)->alias, name) == 0)) {
            return *verb;
        }
    }
    return NULL;
}

static int fail(const Error *error) {
    terminal_say("dunlin: %s", error->message);
    return EXIT_FAILURE;
}

static int perform(const Verb *verb, char **words, int count) {
    Error error = {0};
    void *options = memory_allocate(1, verb->options_size, &error);
    if (options == NULL) {
        return fail(&error);
    }
    int status = EXIT_SUCCESS;
    Operands operands;
    SavedFlags settings = {0};
    if (!settings_load(verb, &settings, &error)) {
        status = fail(&error);
    } else if (!flags_parse(verb->groups, &settings.flags, words, count, options, &operands, &error)) {
        (void)fprintf(stderr, "dunlin: %s (see 'dunlin %s --help')\n", error.message, verb->name);
        status = EXIT_USAGE;
    } else if (operands.wants_help) {
        help_print_verb(verb);
    } else {
        operands.default_model = settings.model;
        status = verb->run(options, &operands, &error) ? EXIT_SUCCESS : fail(&error);
    }
    settings_free(&settings);
    free(options);
    return status;
}

static int report_unknown(const char *name) {
    Suggestion suggestion = {.typed = name};
    for (const Verb *const *verb = verbs; *verb != NULL; verb++) {
        suggestion_consider(&suggestion, (*verb)->name);
        if ((*verb)->alias != NULL) {
            suggestion_consider(&suggestion, (*verb)->alias);
        }
    }
    suggestion_consider(&suggestion, "help");
    suggestion_consider(&suggestion, "--version");
    Error error;
    error_write(&error, ERROR_INVALID, "unknown verb '%s'%s (see 'dunlin --help')", name,
                suggestion_phrase(suggestion.best).text);
    fail(&error);
    return EXIT_USAGE;
}

static int dispatch(char **words, int count) {
    if (count == 0) {
        Error error;
        return help_print_welcome(&error) ? EXIT_SUCCESS : fail(&error);
    }
    const char *first = words[0];
    if (strcmp(first, "--man-page") == 0) {
        help_print_manual();
        return EXIT_SUCCESS;
    }
    if (strcmp(first, "--version") == 0) {
        printf("dunlin %s\n", DUNLIN_VERSION);
        return EXIT_SUCCESS;
    }
    bool wants_help = strcmp(first, "help") == 0 || strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0;
    if (wants_help && count < 2) {
        help_print_verbs();
        return EXIT_SUCCESS;
    }
    const char *name = wants_help ? words[1] : first;
    const Verb *verb = verb_find(name);
    if (verb == NULL) {
        return report_unknown(name);
    }
    if (wants_help) {
        help_print_verb(verb);
        return EXIT_SUCCESS;
    }
    return perform(verb, words + 1, count - 1);
}

int main(int argc, char **argv) {
    // A reader that goes away, or a limit on the size of files, must show as a failed write.
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    int status = dispatch(argv + 1, argc - 1);
    if (fflush(stdout) != 0 && status == EXIT_SUCCESS) {
        Error error;
        error_write_errno(&error, "cannot write the output");
        return fail(&error);
    }
    return status;
}
