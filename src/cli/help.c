#include "cli/help.h"

#include <string.h>

#include "base/numbers.h"
#include "cli/terminal.h"

#define PURPOSE "runs open language models on this computer"
#define MODEL_FORMS "MODEL is a GGUF file, a folder, OWNER/REPO[:VARIANT] or a short name."

enum {
    HELP_COLUMN = 34
};

// ---- The terminal ----

void help_print_heading(const char *heading) {
    putchar('\n');
    terminal_set_bold(stdout, true);
    printf("%s:", heading);
    terminal_set_bold(stdout, false);
    putchar('\n');
}

void help_print_verbs(void) {
    printf("Dunlin " PURPOSE ".\n\nUsage: dunlin VERB [FLAGS]\n");
    help_print_heading("Verbs");
    int width = 0;
    for (const Verb *const *verb = verbs; *verb != NULL; verb++) {
        width = max_int(width, (int)strlen((*verb)->name));
    }
    for (const Verb *const *verb = verbs; *verb != NULL; verb++) {
        printf("  %-*s  %s\n", width, (*verb)->name, (*verb)->summary);
    }
    printf(
        "\n'dunlin VERB --help' gives a verb's flags and examples. 'dunlin --version' prints the version.\n");
}

static void print_flag(const Flag *flag) {
    int used = printf("  %s %s ", flag->name, flag->value_name != NULL ? flag->value_name : "");
    printf("%*s%s", max_int(HELP_COLUMN - used, 0), "", flag->help);
    if (flag->initial != NULL) {
        printf(" (default: %s)", flag->initial);
    }
    putchar('\n');
}

void help_print_verb(const Verb *verb) {
    printf("%s\n\nUsage: dunlin %s [FLAGS]%s%s\n", verb->summary, verb->name,
           verb->operands[0] != '\0' ? " " : "", verb->operands);
    if (verb->alias != NULL) {
        printf("'dunlin %s' is the same.\n", verb->alias);
    }
    if (strstr(verb->operands, "MODEL") != NULL) {
        printf(MODEL_FORMS "\n");
    }
    for (const FlagGroup *group = verb->groups; group->flags != NULL; group++) {
        help_print_heading(group->title);
        for (const Flag *flag = group->flags; flag->name != NULL; flag++) {
            print_flag(flag);
        }
    }
    if (verb->examples != NULL) {
        help_print_heading("Examples");
        printf("%s", verb->examples);
    }
}

// ---- The man page ----

// Left alone, roff would set dashes and quotes that no shell takes, and obey a dot that begins a line.
static void print_roff(const char *text) {
    for (const char *at = text; *at != '\0'; at++) {
        const char *escape = *at == '-' ? "\\-" : *at == '\\' ? "\\e" : *at == '\'' ? "\\(aq" : NULL;
        printf("%s", *at == '.' && (at == text || at[-1] == '\n') ? "\\&" : "");
        if (escape != NULL) {
            printf("%s", escape);
        } else {
            putchar(*at);
        }
    }
}

static void print_roff_entry(const char *term, const char *value, const char *meaning) {
    printf(".TP\n\\fB");
    print_roff(term);
    printf("\\fR%s", value != NULL ? " \\fI" : "");
    print_roff(value != NULL ? value : "");
    printf("\\fR\n");
    print_roff(meaning);
    putchar('\n');
}

static const Verb *first_verb_with(const Flag *flag) {
    const Verb *const *verb = verbs;
    while (flags_group_of((*verb)->groups, flag) == NULL) {
        verb++;
    }
    return *verb;
}

// A table that several verbs share is explained once.
static void print_roff_group(const Verb *verb, const FlagGroup *group) {
    const Verb *first = first_verb_with(group->flags);
    if (first != verb) {
        printf(".PP\nAs for \\fB%s\\fR:", first->name);
    }
    for (const Flag *flag = group->flags; flag->name != NULL; flag++) {
        if (first != verb) {
            putchar(' ');
            print_roff(flag->name);
            printf(flag[1].name != NULL ? "," : ".\n");
            continue;
        }
        print_roff_entry(flag->name, flag->value_name, flag->help);
        if (flag->initial != NULL) {
            printf("(default: ");
            print_roff(flag->initial);
            printf(")\n");
        }
    }
}

static void print_roff_verb(const Verb *verb) {
    printf(".SS dunlin %s ", verb->name);
    print_roff(verb->operands);
    putchar('\n');
    print_roff(verb->summary);
    putchar('\n');
    if (verb->alias != NULL) {
        printf("\\fBdunlin %s\\fR is the same.\n", verb->alias);
    }
    if (verb->examples != NULL) {
        printf(".PP\n.nf\n");
        print_roff(verb->examples);
        printf(".fi\n");
    }
    for (const FlagGroup *group = verb->groups; group->flags != NULL; group++) {
        print_roff_group(verb, group);
    }
}

void help_print_manual(void) {
    printf(".TH DUNLIN 1 \"\" \"Dunlin " DUNLIN_VERSION "\"\n.nh\n.ad l\n"
           ".SH NAME\ndunlin \\- " PURPOSE "\n"
           ".SH SYNOPSIS\n\\fBdunlin\\fR [\\fIVERB\\fR] [\\fIFLAGS\\fR]\n"
           ".PP\n\\fBdunlin\\fR [\\fIVERB\\fR] \\fB\\-\\-help\\fR\n"
           ".PP\n\\fBdunlin \\-\\-version\\fR\n"
           ".SH DESCRIPTION\nAlone, \\fBdunlin\\fR shows this machine, the models that fit it, and what to "
           "type next.\n" MODEL_FORMS "\nA SIZE reads 4096, 100K or 28G, in powers of 1,024.\n.SH VERBS\n");
    for (const Verb *const *verb = verbs; *verb != NULL; verb++) {
        print_roff_verb(*verb);
    }
    printf(".SH ENVIRONMENT\n");
    print_roff_entry("DUNLIN_HOME", NULL, "Dunlin's own state, in place of ~/.dunlin.");
    print_roff_entry("DUNLIN_API_KEY", NULL, "The server's key.");
    print_roff_entry("DUNLIN_FOREGROUND", NULL, "If it is not empty, the same as 'run --foreground'.");
    print_roff_entry("HF_HOME, HF_TOKEN, HF_ENDPOINT, HF_HUB_OFFLINE", NULL, "As for Hugging Face's tools.");
    print_roff_entry("NO_COLOR", NULL, "No bold or faint text.");
    printf(".SH FILES\n");
    print_roff_entry("~/.dunlin/settings", NULL, "Defaults for flags, as lines such as 'max-context = 64K'.");
    print_roff_entry("~/.dunlin/key", NULL, "The server's key, made at its first start.");
    print_roff_entry("~/.dunlin/logs/server.log", NULL, "The background server's log.");
    printf(".SH EXIT STATUS\n1 after a failure, and 2 for an unknown verb or a bad flag.\n");
}
