#include "cli/background/approach.h"

#include <dirent.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "cli/terminal.h"
#include "hub/hub.h"
#include "server/wire.h"

#define LOADING_PAUSE_SECONDS 0.1

bool instance_is_spare(const Instance *instance, const char *key) {
    if (instance->manager != MANAGER_DUNLIN || instance_is_held(instance)) {
        return false;
    }
    // One that does not answer may be busy for all that is known.
    Json *status = client_status(&(Client){.url = instance->url, .key = key}, &(Error){0});
    bool is_spare = status != NULL;
    const Json *model = NULL;
    for (size_t index = 0; (model = status_item(status, "models", index)) != NULL; index++) {
        is_spare &= status_item(model, "requests", 0) == NULL;
    }
    json_object_put(status);
    return is_spare;
}

// ---- What can be told without asking ----

// A file, or any file in a folder.
static bool has_changed_since(const char *path, int64_t time) {
    struct stat status;
    bool changed = stat(path, &status) == 0 && file_changed_time(&status) > time;
    DIR *folder = opendir(path);
    for (const struct dirent *file; folder != NULL && (file = readdir(folder)) != NULL;) {
        changed |= file->d_name[0] != '.' && fstatat(dirfd(folder), file->d_name, &status, 0) == 0 &&
                   file_changed_time(&status) > time;
    }
    if (folder != NULL) {
        closedir(folder);
    }
    return changed;
}

static bool check_record(const Instance *instance, const Need *need, Error *reason) {
    if (strcmp(instance->version, DUNLIN_VERSION) != 0) {
        return error_set(reason, ERROR_UNSUPPORTED, "it is version %s, and this is %s", instance->version,
                         DUNLIN_VERSION);
    }
    const GivenFlag *lacking = instance_lacks_flag(instance, need->wish->given);
    return lacking == NULL ||
           error_set(reason, ERROR_UNSUPPORTED, "it was not started with %s%s%s", lacking->flag->name,
                     lacking->text != NULL ? " " : "", lacking->text != NULL ? lacking->text : "");
}

// ---- Asking ----

static Json *await_start(const Client *client, Error *reason) {
    for (bool announced = false;; announced = true) {
        Json *status = client_status(client, reason);
        if (status == NULL || json_member_is(status, "state", "ready")) {
            return status;
        }
        bool is_loading = json_member_is(status, "state", "loading");
        json_object_put(status);
        if (!is_loading) {
            error_write(reason, ERROR_BUSY, "it is stopping");
            return NULL;
        }
        if (!announced) {
            terminal_say("Waiting for the server at %s to start.", client->url);
        }
        clock_sleep(LOADING_PAUSE_SECONDS);
    }
}

static const Json *find_model(const Json *status, const char *path) {
    const Json *model = NULL;
    for (size_t index = 0; (model = status_item(status, "models", index)) != NULL; index++) {
        const char *its_path = json_member_text(model, "path");
        if (its_path != NULL && json_member_text(model, "name") != NULL && path_is_same(its_path, path)) {
            break;
        }
    }
    return model;
}

// Any request loads the model that it names, and this one costs nothing more.
static bool load_by_name(const Client *client, const char *name, Error *reason) {
    terminal_say("Loading %s in the server at %s.", name, client->url);
    Buffer body = {0};
    wire_open_object(&body, NULL);
    wire_text(&body, "model", name);
    wire_text(&body, "content", "");
    wire_close_object(&body);
    Buffer reply = {0};
    bool loaded = buffer_check(&body, reason) &&
                  client_call(client, &(ClientCall){.path = "/tokenize", .body = &body}, &reply, reason);
    buffer_free(&reply);
    buffer_free(&body);
    return loaded;
}

static bool load_from_downloads(const Client *client, const Need *need, Error *reason) {
    HubModels downloads = {0};
    bool listed = hub_list(&downloads, reason);
    const char *name = NULL;
    for (size_t index = 0; listed && index < downloads.count; index++) {
        const HubModel *model = &downloads.items[index];
        name = model->path != NULL && path_is_same(model->path, need->path) ? model->name : name;
    }
    bool loaded = listed && (name != NULL ? load_by_name(client, name, reason)
                                          : error_set(reason, ERROR_NOT_FOUND, "it was not started with %s",
                                                      need->wish->model->name));
    hub_models_free(&downloads);
    return loaded;
}

// A spare server costs only its start to replace, so it must be just what a new one would be.
static bool check_spare(const Instance *instance, const Json *status, const Need *need, Error *reason) {
    const Json *model = find_model(status, need->path);
    bool is_exact = !instance_has_other_flags(instance, need->wish->given) &&
                    !has_changed_since(need->program, instance->started) &&
                    (model == NULL || !has_changed_since(need->path, instance->started)) &&
                    (!need->wish->all_memory || model == status_item(status, "models", 0));
    return is_exact || error_set(reason, ERROR_UNSUPPORTED, "it was started for something else");
}

static bool load(const Client *client, const Json *status, const Need *need, Error *reason) {
    const Json *model = find_model(status, need->path);
    if (model == NULL) {
        return load_from_downloads(client, need, reason);
    }
    return json_member_is(model, "state", "ready") ||
           load_by_name(client, json_member_text(model, "name"), reason);
}

Json *approach(const Instance *instance, const Need *need, const Json **model, Error *reason) {
    Client client = {.url = instance->url, .key = need->key};
    if (!need->is_own && !check_record(instance, need, reason)) {
        return NULL;
    }
    bool is_spare = !need->is_own && instance_is_spare(instance, need->key);
    Json *status = await_start(&client, reason);
    bool loaded = status != NULL && (!is_spare || check_spare(instance, status, need, reason)) &&
                  load(&client, status, need, reason);
    json_object_put(status);
    status = loaded ? client_status(&client, reason) : NULL;
    *model = find_model(status, need->path);
    if (status != NULL && !json_member_is(*model, "state", "ready")) {
        error_write(reason, ERROR_NOT_FOUND, "it cannot find %s", need->wish->model->name);
        json_object_put(status);
        return NULL;
    }
    return status;
}
