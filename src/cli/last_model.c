#include "cli/last_model.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/json.h"
#include "cli/home.h"
#include "cli/terminal.h"
#include "hub/choice.h"
#include "hub/hub.h"
#include "server/wire.h"

enum {
    FORMAT = 1
};

static const char FILE_NAME[] = "launch.json";

static bool ask(const Choice *choice, Error *error) {
    if (!terminal_is_attended()) {
        return error_set(error, ERROR_INVALID,
                         "name a model: '--model %s' is the best that fits this machine, and downloads %s",
                         choice->name, size_text(choice->size).text);
    }
    char question[160];
    (void)snprintf(question, sizeof question,
                   "The best model that fits this machine is %s. Download it (%s)?", choice->name,
                   size_text(choice->size).text);
    return terminal_confirm(question) ||
           error_set(error, ERROR_INVALID, "name a model with --model; 'dunlin' lists those that fit");
}

static char *offer_best(const ModelOptions *options, Error *error) {
    Device device;
    Choice choice;
    if (!backend_find_device(options->backend, &device, error)) {
        return NULL;
    }
    if (!choice_best(&device, options->max_memory, &choice)) {
        error_write(error, ERROR_MEMORY,
                    "no model that Dunlin knows leaves a coding agent enough context in this much memory: "
                    "name one with --model");
        return NULL;
    }
    return hub_is_on_disk(choice.name) || ask(&choice, error) ? text_format(error, "%s", choice.name) : NULL;
}

char *last_model_recall(const ModelOptions *options, Error *error) {
    char *path = home_path(FILE_NAME, error);
    if (path == NULL) {
        return NULL;
    }
    // A file that cannot be read, like a model that has been deleted, only costs a question.
    Json *memory = json_read_object(path, &(Error){0});
    bool is_known = json_object_get_int(json_member(memory, "format")) == FORMAT;
    const char *last = is_known ? json_member_text(memory, "model") : NULL;
    char *name =
        last != NULL && hub_is_on_disk(last) ? text_format(error, "%s", last) : offer_best(options, error);
    json_object_put(memory);
    free(path);
    return name;
}

bool last_model_remember(const char *name, Error *error) {
    char *lasting = path_exists(name) ? path_absolute(name, error) : text_format(error, "%s", name);
    char *path = lasting != NULL ? home_path(FILE_NAME, error) : NULL;
    Buffer memory = {0};
    wire_open_object(&memory, NULL);
    wire_integer(&memory, "format", FORMAT);
    wire_text(&memory, "model", lasting);
    wire_close_object(&memory);
    bool written = path != NULL && buffer_check(&memory, error) &&
                   file_replace(path, memory.data, memory.length, 0600, error);
    buffer_free(&memory);
    free(path);
    free(lasting);
    return written;
}
