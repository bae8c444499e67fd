// The units in packaging/, with which systemd or launchd keeps a user's server running.
#pragma once

#include "cli/background/instance.h"

// Whose unit this user has enabled, or MANAGER_USER. The units serve the default home only.
Manager service_find_enabled(void);

// Returns once the manager has taken the request, which may be before the server listens.
bool service_start(Manager manager, Error *error);

// What a person types to have a server that `manager` keeps start afresh, or end.
const char *service_remedy(Manager manager);
