#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "cli/settings.h"
#include "cli/terminal.h"
#include "cli/verbs.h"

enum {
    EXIT_USAGE = 2
};

static const Verb *const verbs[] = {
    &launch_verb, &run_verb, &serve_verb, &ps_verb,    &logs_verb,  &stop_verb,
    &pull_verb,   &ls_verb,  &rm_verb,    &bench_verb, &cache_verb, NULL,
};

static const Verb *find_verb(const char *name) {
    for (const Verb *const *verb = verbs; *verb != NULL; verb++) {
        if (strcmp((*verb)->name, name) == 0 || ((*verb)->alias && strcmp((*verb)->alias, name) == 0)) {
            return *verb;
        }
    }
    return NULL;
}

static void print_overview(void) {
    printf("Dunlin runs open language models on this computer.\n\nUsage: dunlin VERB [FLAGS]\n\n");
    for (const Verb *const *verb = verbs; *verb != NULL; verb++) {
        printf("  %-6s %-16s %s\n", (*verb)->name, (*verb)->operands, (*verb)->summary);
    }
    printf("\nMODEL is a GGUF file, a folder, OWNER/REPO[:VARIANT] or a short name.\n"
           "'dunlin VERB --help' lists a verb's flags. 'dunlin --version' prints the version.\n");
}

static void print_verb_help(const Verb *verb) {
    printf("%s\n\nUsage: dunlin %s %s [FLAGS]\n", verb->summary, verb->name, verb->operands);
    if (verb->alias != NULL) {
        printf("'dunlin %s' is the same.\n", verb->alias);
    }
    flags_print_help(verb->groups, stdout);
    if (verb->examples != NULL) {
        printf("\nExamples:\n%s", verb->examples);
    }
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
    Settings settings = {0};
    if (!settings_load(verb, &settings, &error)) {
        status = fail(&error);
    } else if (!flags_parse(verb->groups, &settings.flags, words, count, options, &operands, &error)) {
        (void)fprintf(stderr, "dunlin: %s (see 'dunlin %s --help')\n", error.message, verb->name);
        status = EXIT_USAGE;
    } else if (operands.wants_help) {
        print_verb_help(verb);
    } else {
        operands.default_model = settings.model;
        status = verb->run(options, &operands, &error) ? EXIT_SUCCESS : fail(&error);
    }
    settings_free(&settings);
    free(options);
    return status;
}

static int dispatch(char **words, int count) {
    const char *first = count > 0 ? words[0] : "help";
    if (strcmp(first, "--version") == 0) {
        printf("dunlin %s\n", DUNLIN_VERSION);
        return EXIT_SUCCESS;
    }
    bool wants_help = strcmp(first, "help") == 0 || strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0;
    if (wants_help && count < 2) {
        print_overview();
        return EXIT_SUCCESS;
    }
    const char *name = wants_help ? words[1] : first;
    const Verb *verb = find_verb(name);
    if (verb == NULL) {
        Error error;
        error_write(&error, ERROR_INVALID, "unknown verb '%s' (see 'dunlin --help')", name);
        fail(&error);
        return EXIT_USAGE;
    }
    if (wants_help) {
        print_verb_help(verb);
        return EXIT_SUCCESS;
    }
    return perform(verb, words + 1, count - 1);
}

int main(int argc, char **argv) {
    // A reader that goes away must show as a failed write, on a socket as on a pipe.
    (void)signal(SIGPIPE, SIG_IGN);
    int status = dispatch(argv + 1, argc - 1);
    if (fflush(stdout) != 0 && status == EXIT_SUCCESS) {
        Error error;
        error_write_errno(&error, "cannot write the output");
        return fail(&error);
    }
    return status;
}
