#include "cli/agents/agent.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/file.h"
#include "cli/home.h"

const Agent *const AGENTS[] = {&claude_agent, &codex_agent, &opencode_agent, &pi_agent, &hermes_agent, NULL};

bool agent_set_variables(const Variable *variables, Error *error) {
    for (const Variable *variable = variables; variable->name != NULL; variable++) {
        if (variable->value != NULL && setenv(variable->name, variable->value, true) != 0) {
            return error_from_errno(error, "cannot set %s", variable->name);
        }
    }
    return true;
}

NumberText number_text(int number) {
    NumberText spelt;
    (void)snprintf(spelt.text, sizeof spelt.text, "%d", number);
    return spelt;
}

bool agent_add_file(const Buffer *contents, const char *extension, Words *words, Error *error) {
    char *folder = buffer_check(contents, error) ? home_folder("agents", error) : NULL;
    char *absolute = folder != NULL ? path_absolute(folder, error) : NULL;
    uint64_t hash = XXH3_64bits(contents->data, contents->length);
    char *path =
        absolute != NULL ? text_format(error, "%s/%016" PRIx64 "%s", absolute, hash, extension) : NULL;
    bool written = path != NULL && file_replace(path, contents->data, contents->length, 0600, error);
    if (written) {
        words_add(words, "%s", path);
    }
    free(path);
    free(absolute);
    free(folder);
    return written;
}
