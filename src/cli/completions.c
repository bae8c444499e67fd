// `dunlin completions`: for the Tab key. Each shell's script only hands the line back to this verb, so what
// is offered always comes from the tables that parse it, and from the models that are on disk now.
#include <ctype.h>
#include <string.h>

#include "base/buffer.h"
#include "base/numbers.h"
#include "cli/agents/agent.h"
#include "cli/verbs.h"
#include "hub/hub.h"
#include "hub/name.h"

static const struct {
    const char *shell;
    const char *script;
} SCRIPTS[] = {
    {"bash", "_dunlin() {\n"
             "    local line=${COMP_LINE:0:COMP_POINT} words word\n"
             "    read -ra words <<<\"$line\"\n"
             "    [[ $line == *' ' ]] && words+=('')\n"
             "    # To bash, a word begins after its last colon or equals sign.\n"
             "    local last=${words[${#words[@]}-1]}\n"
             "    local kept=${last%\"${last##*[:=]}\"}\n"
             "    COMPREPLY=()\n"
             "    while read -r word; do\n"
             "        COMPREPLY+=(\"${word#\"$kept\"}\")\n"
             "    done < <(\"$1\" completions -- \"${words[@]:1}\" 2>/dev/null)\n"
             "}\n"
             "complete -o default -F _dunlin dunlin\n"},
    {"zsh", "#compdef dunlin\n"
            "_dunlin() {\n"
            "    local -a found\n"
            "    found=(${(f)\"$($words[1] completions -- \"${(@)words[2,CURRENT]}\" 2>/dev/null)\"})\n"
            "    compadd -a found || _files\n"
            "}\n"
            "if [[ $funcstack[1] == _dunlin ]]; then _dunlin; else compdef _dunlin dunlin; fi\n"},
    {"fish", "function __dunlin_words\n"
             "    set -l words (commandline -opc)\n"
             "    set -l last (commandline -ct)\n"
             "    set -e words[1]\n"
             "    dunlin completions -- $words \"$last\" 2>/dev/null\n"
             "end\n"
             "complete -c dunlin -f -n '__dunlin_words | string length -q' -a '(__dunlin_words)'\n"},
};

// The word that is being typed. Its first `kept` bytes, such as "--backend=", are settled.
typedef struct Typed {
    const char *word;
    int kept;
} Typed;

static void offer_part(Typed typed, const char *name, size_t size) {
    const char *start = typed.word + typed.kept;
    if (strlen(start) <= size && strncmp(name, start, strlen(start)) == 0) {
        printf("%.*s%.*s\n", typed.kept, typed.word, (int)size, name);
    }
}

static void offer(Typed typed, const char *name) {
    offer_part(typed, name, strlen(name));
}

static void offer_models(Typed typed) {
    for (size_t index = 0; hub_short_name(index) != NULL; index++) {
        offer(typed, hub_short_name(index));
    }
    HubModels models = {0};
    (void)hub_list(&models, &(Error){0});
    for (size_t index = 0; index < models.count; index++) {
        offer(typed, models.items[index].name);
    }
    hub_models_free(&models);
}

// `form` is a flag's value or an operand, as help spells it: "auto|off|MODEL", "[clear]".
static void offer_values(Typed typed, const char *form) {
    for (const char *part = form + strspn(form, "["); *part != '\0'; part++) {
        size_t size = strcspn(part, "|]. ");
        if (text_starts_with(part, "MODEL")) {
            offer_models(typed);
        } else if (text_starts_with(part, "AGENT")) {
            for (const Agent *const *agent = AGENTS; *agent != NULL; agent++) {
                offer(typed, (*agent)->name);
            }
            offer(typed, "page");
        } else if (islower((unsigned char)part[0])) {
            offer_part(typed, part, size);
        }
        part += size;
        if (*part != '|') {
            break;
        }
    }
}

static void offer_flags(Typed typed, const Verb *verb) {
    size_t size = strcspn(typed.word, "=");
    const Flag *named = typed.word[size] == '=' ? flags_find(verb->groups, typed.word, size) : NULL;
    if (named != NULL && named->value_name != NULL) {
        offer_values((Typed){typed.word, (int)size + 1}, named->value_name);
    }
    for (const FlagGroup *group = verb->groups; group->flags != NULL; group++) {
        for (const Flag *flag = group->flags; flag->name != NULL; flag++) {
            offer(typed, flag->name);
        }
    }
    offer(typed, "--help");
}

// `words` are those between the verb and the one that is being typed.
static void offer_for_verb(Typed typed, const Verb *verb, char **words, int count) {
    const char *awaited = NULL;
    int operand_count = 0;
    for (int index = 0; index < count; index++) {
        if (strcmp(words[index], "--") == 0) {
            return;
        }
        const Flag *flag = flags_find(verb->groups, words[index], strlen(words[index]));
        operand_count += awaited == NULL && words[index][0] != '-';
        awaited = awaited == NULL && flag != NULL ? flag->value_name : NULL;
    }
    if (awaited != NULL) {
        offer_values(typed, awaited);
    } else if (typed.word[0] == '-') {
        offer_flags(typed, verb);
    } else if (operand_count == 0 || strstr(verb->operands, "MODEL...") != NULL) {
        offer_values(typed, verb->operands);
    }
}

static void offer_words(char **words, int count) {
    Typed typed = {words[count - 1], 0};
    if (count == 1 || (count == 2 && strcmp(words[0], "help") == 0)) {
        for (const Verb *const *verb = verbs; *verb != NULL; verb++) {
            offer(typed, (*verb)->name);
        }
    }
    if (count == 1) {
        offer(typed, "help");
        offer(typed, "--version");
    } else if (verb_find(words[0]) != NULL) {
        offer_for_verb(typed, verb_find(words[0]), words + 1, count - 2);
    }
}

static bool complete(void *options, Operands *operands, Error *error) {
    (void)options;
    if (operands->count > 0 && operands->count == operands->literal_count) {
        offer_words(operands->words, operands->count);
        return true;
    }
    const char *shell = operands_take(operands);
    for (size_t index = 0; shell != NULL && index < COUNT_OF(SCRIPTS); index++) {
        if (strcmp(shell, SCRIPTS[index].shell) == 0) {
            printf("%s", SCRIPTS[index].script);
            return operands_end(operands, error);
        }
    }
    return error_set(error, ERROR_INVALID, "name a shell: bash, zsh or fish");
}

const Verb completions_verb = {
    .name = "completions",
    .operands = "bash|zsh|fish",
    .summary = "Print the script that lets a shell complete verbs, flags and models.",
    .examples = "  eval \"$(dunlin completions bash)\"\n"
                "  dunlin completions fish | source\n"
                "  dunlin completions -- run --ba      what the scripts ask: how this line may go on\n",
    .groups = (const FlagGroup[]){{0}},
    .options_size = 1,
    .run = complete,
};
