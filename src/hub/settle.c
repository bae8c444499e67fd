#include "hub/settle.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "hub/cache.h"
#include "hub/choice.h"
#include "hub/neighbours.h"

bool settle_find_in_cache(const HubName *name, char **path, Error *error) {
    HubCache cache;
    Snapshots snapshots = {0};
    bool fine = hub_cache_open(&cache, name->repository, error) && hub_cache_read(&cache, &snapshots, error);
    for (size_t index = 0; fine && *path == NULL && index < snapshots.count; index++) {
        Revision *revision = &snapshots.items[index];
        Error ignored;
        if (revision_choose(revision, name->variant, &ignored)) {
            *path = hub_cache_file_path(&cache, revision->commit, revision->entry, error);
            fine = *path != NULL;
        }
    }
    snapshots_free(&snapshots);
    hub_cache_close(&cache);
    return fine;
}

// The size of the model's first file, in megabytes; or -1 if it is not on disk.
static int size_on_disk(const HubName *name) {
    char *path = NULL;
    (void)settle_find_in_cache(name, &path, &(Error){0});
    path = path != NULL ? path : neighbours_find_copy(name);
    struct stat status;
    int megabytes = path != NULL && stat(path, &status) == 0 ? (int)(status.st_size / 1000000) : -1;
    free(path);
    return megabytes;
}

static HubName with_variant(HubName name, const char *variant) {
    (void)snprintf(name.variant, sizeof name.variant, "%s", variant);
    return name;
}

// The best on disk that leaves CHOICE_CONTEXT, or else the one that leaves the most.
typedef struct Search {
    const ShortName *model;
    const HubOptions *options;
    HubName best;
    int context;
} Search;

// `megabytes` is 0 if the table does not say.
static void consider(Search *search, const HubName *name, int megabytes) {
    const HubOptions *options = search->options;
    int found = search->context < CHOICE_CONTEXT ? size_on_disk(name) : -1;
    if (found < 0) {
        return;
    }
    Variant variant = {name->variant, megabytes > 0 ? megabytes : found, false};
    int context = options->device != NULL
                      ? choice_of(search->model, &variant, options->device, options->max_memory).context
                      : CHOICE_CONTEXT;
    if (context > search->context) {
        search->best = *name;
        search->context = context;
    }
}

void settle_variant(HubName *name, const HubOptions *options) {
    const ShortName *model = name->short_name;
    if (model == NULL || name->variant[0] != '\0' || model->variants[1].name == NULL) {
        return;
    }
    Search search = {.model = model, .options = options};
    const Variant *usual = NULL;
    for (const Variant *variant = model->variants; variant->name != NULL; variant++) {
        HubName candidate = with_variant(*name, variant->name);
        consider(&search, &candidate, variant->megabytes);
        usual = usual == NULL && !variant->is_lavish ? variant : usual;
    }
    HubName former;
    if (model->former != NULL && hub_name_parse(model->former, &former, &(Error){0})) {
        consider(&search, &former, 0);
    }
    if (search.context > 0) {
        *name = search.best;
    } else if (options->device != NULL) {
        *name = with_variant(*name, choice_of_variant(model, options->device, options->max_memory).variant);
    } else if (usual != NULL) {
        *name = with_variant(*name, usual->name);
    }
}
