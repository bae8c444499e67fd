#include "hub/neighbours.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/numbers.h"
#include "hub/environment.h"

#define LM_STUDIO "lmstudio:"
#define OLLAMA "ollama:"

const char *neighbour_of(const char *name) {
    if (text_starts_with(name, LM_STUDIO)) {
        return "LM Studio";
    }
    return text_starts_with(name, OLLAMA) ? "Ollama" : NULL;
}

// A path below the user's home, which the caller frees; or NULL.
static char *in_home(const char *path) {
    const char *home = environment_text("HOME");
    return home != NULL ? text_format(&(Error){0}, "%s/%s", home, path) : NULL;
}

// Calls `visit` for the entries that lie `depth` folders down, with their paths from the root for a name.
typedef struct Descent {
    size_t root_length;
    int depth;
    FolderVisitor *visit;
    HubModels *models;
} Descent;

static bool descend(void *context, const char *path, const char *name, Error *error) {
    Descent descent = *(Descent *)context;
    if (name[0] == '.') {
        return true;
    }
    bool fine = descent.depth-- == 0
                    ? descent.visit(descent.models, path, path + descent.root_length + 1, error)
                    : folder_visit(path, descend, &descent, error);
    return fine || error->kind != ERROR_MEMORY;
}

// Takes over `root`, which may be NULL.
static bool visit_below(char *root, int depth, FolderVisitor *visit, HubModels *models, Error *error) {
    bool fine = root == NULL || descend(&(Descent){strlen(root), depth, visit, models}, root, "", error);
    free(root);
    return fine;
}

// ---- LM Studio: MODELS/OWNER/REPO/ holds the files of a repository.

// A file in the user's home says where its own is. Some versions quote the path.
static char *find_studio_home(void) {
    Error ignored;
    Buffer text = {0};
    char *pointer = in_home(".lmstudio-home-pointer");
    char *home = NULL;
    if (pointer != NULL && path_exists(pointer) && file_read(pointer, &text, &ignored)) {
        const char *start = buffer_text(&text) + strspn(buffer_text(&text), "\" ");
        home = text_format(&ignored, "%.*s", (int)strcspn(start, "\"\r\n"), start);
    }
    static const char *const USUAL[] = {".lmstudio", ".cache/lm-studio"};
    for (size_t index = 0; index < COUNT_OF(USUAL) && (home == NULL || !path_is_folder(home)); index++) {
        free(home);
        home = in_home(USUAL[index]);
    }
    buffer_free(&text);
    free(pointer);
    return home;
}

static char *find_studio_models(void) {
    Error ignored;
    char *home = find_studio_home();
    char *path = home != NULL ? text_format(&ignored, "%s/settings.json", home) : NULL;
    Json *settings = path != NULL ? json_read_object(path, &ignored) : NULL;
    const char *chosen = json_member_text(settings, "downloadsFolder");
    char *models = NULL;
    if (chosen != NULL && path_is_folder(chosen)) {
        models = strdup(chosen);
    } else if (home != NULL) {
        models = text_format(&ignored, "%s/models", home);
    }
    json_object_put(settings);
    free(path);
    free(home);
    return models;
}

static bool list_studio_repository(void *models, const char *path, const char *repository, Error *error) {
    Revision revision = {0};
    char *name = text_format(error, LM_STUDIO "%s", repository);
    bool fine = name != NULL && revision_read_folder(path, &revision, error) &&
                inventory_add_revision(models, &(Shelving){name, path, "lmstudio"}, &revision, error);
    revision_free(&revision);
    free(name);
    return fine;
}

static char *find_in_studio(const HubName *name, Error *error) {
    char *models = find_studio_models();
    char *folder = models != NULL ? text_format(error, "%s/%s", models, name->repository) : NULL;
    Revision revision = {0};
    char *path = NULL;
    if (folder == NULL || !path_is_folder(folder)) {
        error_write(error, ERROR_NOT_FOUND, "LM Studio has no such model; 'dunlin ls' lists them");
    } else if (revision_read_folder(folder, &revision, error) &&
               revision_choose(&revision, name->variant, error)) {
        path = revision_entry_path(&revision, folder, error);
    }
    revision_free(&revision);
    free(folder);
    free(models);
    return path;
}

char *neighbours_find_copy(const HubName *name) {
    return find_in_studio(name, &(Error){0});
}

// ---- Ollama: MODELS/manifests/HOST/OWNER/NAME/TAG lists layers, which are MODELS/blobs/sha256-HASH.

// The hash of the layer that is the GGUF file, borrowed; or NULL.
static const char *find_model_layer(const Json *manifest) {
    Json *layers = json_member(manifest, "layers");
    for (size_t index = 0; index < json_length(layers); index++) {
        const Json *layer = json_object_array_get_idx(layers, index);
        const char *digest = json_member_text(layer, "digest");
        if (json_member_is(layer, "mediaType", "application/vnd.ollama.image.model") && digest != NULL &&
            text_starts_with(digest, "sha256:") && is_hex(digest + strlen("sha256:"), SHA256_DIGITS)) {
            return digest + strlen("sha256:");
        }
    }
    return NULL;
}

// As `ollama list` spells it, without the usual host and owner.
static char *name_manifest(const char *place, Error *error) {
    place = text_after(text_after(place, "registry.ollama.ai/"), "library/");
    const char *tag = path_name(place);
    return text_format(error, OLLAMA "%.*s:%s", (int)(tag - 1 - place), place, tag);
}

static bool list_manifest(void *models, const char *path, const char *place, Error *error) {
    Json *manifest = json_read_object(path, error);
    const char *hash = find_model_layer(manifest);
    int root_length = (int)(place - path) - (int)strlen("/manifests/");
    char *blob = hash != NULL ? text_format(error, "%.*s/blobs/sha256-%s", root_length, path, hash) : NULL;
    json_object_put(manifest);
    struct stat status;
    if (blob == NULL || stat(blob, &status) != 0) {
        free(blob);
        return true;
    }
    HubModel model = {.name = name_manifest(place, error),
                      .path = blob,
                      .size = (uint64_t)status.st_size,
                      .time = status.st_mtime,
                      .keeper = "ollama"};
    return inventory_add(models, model, error);
}

static bool list_ollama(HubModels *models, Error *error) {
    const char *chosen = environment_text("OLLAMA_MODELS");
    if (chosen != NULL) {
        return visit_below(text_format(error, "%s/manifests", chosen), 4, list_manifest, models, error);
    }
    // The second is that of the service on Linux.
    return visit_below(in_home(".ollama/models/manifests"), 4, list_manifest, models, error) &&
           visit_below(strdup("/usr/share/ollama/.ollama/models/manifests"), 4, list_manifest, models, error);
}

static char *find_in_ollama(const char *name, Error *error) {
    HubModels models = {0};
    char *path = NULL;
    if (list_ollama(&models, error)) {
        error_write(error, ERROR_NOT_FOUND, "Ollama has no such model; 'dunlin ls' lists them");
    }
    for (const HubModel *model = models.items; model < models.items + models.count; model++) {
        const char *rest = text_after(model->name, name);
        if (path == NULL && (rest[0] == '\0' || strcmp(rest, ":latest") == 0)) {
            path = text_format(error, "%s", model->path);
        }
    }
    hub_models_free(&models);
    return path;
}

// ---- Both

char *neighbours_resolve(const char *name, Error *error) {
    HubName parsed;
    char *path = NULL;
    if (text_starts_with(name, OLLAMA)) {
        path = find_in_ollama(name, error);
    } else if (hub_name_parse(name + strlen(LM_STUDIO), &parsed, error)) {
        path = find_in_studio(&parsed, error);
    }
    if (path == NULL) {
        error_write_prefix(error, "%.200s", name);
    }
    return path;
}

bool neighbours_list(HubModels *models, Error *error) {
    return visit_below(find_studio_models(), 2, list_studio_repository, models, error) &&
           list_ollama(models, error);
}
