// Which model a request means. A name is only ever compared with those of the roster and of the models on
// disk: it is never taken as a path, and never starts a download.
#pragma once

#include "hub/hub.h"
#include "server/roster.h"

// Whether a name that the roster does not know could be among the models on disk, so that they are worth
// listing. `name` may be NULL.
bool catalog_needs_disk(const Roster *roster, const char *name);

// The model of that name in `on_disk`, borrowed; or NULL. A short name, and a repository without its variant,
// will do.
const HubModel *catalog_find(const HubModels *on_disk, const char *name);

// Without a name: the first model for this purpose that the server was started with. If that is its only one,
// any unknown name means it too, because agents ask for other makers' models whatever they are told.
Place *catalog_choose(Roster *roster, const HubModels *on_disk, const char *name, Purpose purpose,
                      Error *error);
