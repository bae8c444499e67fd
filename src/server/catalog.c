#include "server/catalog.h"

#include <string.h>
#include <strings.h>

#include "hub/name.h"

static bool has_sole_model(const Roster *roster) {
    const Place *first = roster_first(roster);
    return first != NULL && first->pinned && (first->next == NULL || !first->next->pinned);
}

// A model that was found on disk may have been removed or fetched anew since it was unloaded.
static Place *find_current(const Roster *roster, const char *name) {
    Place *place = roster_find(roster, name);
    return place != NULL && (place->pinned || place->state != PLACE_EMPTY) ? place : NULL;
}

bool catalog_needs_disk(const Roster *roster, const char *name) {
    return name != NULL && find_current(roster, name) == NULL &&
           (strpbrk(name, "/:") != NULL || !has_sole_model(roster));
}

static bool is_named(const HubModel *model, const HubName *wanted) {
    HubName own;
    Error ignored;
    return hub_name_parse(model->name, &own, &ignored) &&
           strcasecmp(own.repository, wanted->repository) == 0 &&
           (wanted->variant[0] == '\0' || strcasecmp(own.variant, wanted->variant) == 0);
}

const HubModel *catalog_find(const HubModels *on_disk, const char *name) {
    HubName wanted;
    Error ignored;
    bool is_hub_name = hub_name_parse(name, &wanted, &ignored);
    const HubModel *found = NULL;
    for (size_t i = 0; i < on_disk->count; i++) {
        const HubModel *model = &on_disk->items[i];
        if (model->path != NULL && strcmp(model->name, name) == 0) {
            return model;
        }
        if (model->path != NULL && found == NULL && is_hub_name && is_named(model, &wanted)) {
            found = model;
        }
    }
    return found;
}

// The first of the models with this purpose that the server was started with; or else the first of all.
static Place *first_for(const Roster *roster, Purpose purpose, bool *is_sole) {
    Place *first = NULL;
    int count = 0;
    for (Place *place = roster_first(roster); place != NULL && place->pinned; place = place->next) {
        if (place->purpose == purpose && count++ == 0) {
            first = place;
        }
    }
    *is_sole = count == 1 || has_sole_model(roster);
    return first != NULL ? first : roster_first(roster);
}

Place *catalog_choose(Roster *roster, const HubModels *on_disk, const char *name, Purpose purpose,
                      Error *error) {
    bool is_sole = false;
    Place *first = first_for(roster, purpose, &is_sole);
    if (name == NULL || name[0] == '\0') {
        if (first == NULL || !first->pinned) {
            error_write(error, ERROR_INVALID, "'model' is required: GET /v1/models lists this server's");
            return NULL;
        }
        return first;
    }
    Place *place = find_current(roster, name);
    const HubModel *found = place == NULL ? catalog_find(on_disk, name) : NULL;
    if (found != NULL) {
        return roster_add(roster, found->name, found->path, error);
    }
    if (place == NULL && !is_sole) {
        error_write(
            error, ERROR_NOT_FOUND,
            "no model is named '%.200s': GET /v1/models lists this server's, and `dunlin pull` adds one",
            name);
        return NULL;
    }
    return place != NULL ? place : first;
}
