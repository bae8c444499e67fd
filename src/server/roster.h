// The models of one server: which are in memory, who uses them, and who waits for one. Socket thread only.
//
// Models are loaded and unloaded on a worker, one at a time, in the order in which they were claimed. One
// that does not fit beside the others has those unloaded that were used longest ago. A model in use is never
// unloaded, but it takes no new users once it has been chosen to leave, so nobody waits for ever.
#pragma once

#include "server/order.h"
#include "server/workers.h"

struct event_base;

// Runs on a worker. `source` is borrowed, and the caller owns the result. ERROR_BUSY means that the model
// would fit if it were not for the `memory_taken` by the others.
typedef ServedModel *ModelLoader(void *context, const char *source, size_t memory_taken, Error *error);

typedef enum PlaceState {
    PLACE_EMPTY,
    PLACE_LOADING,
    PLACE_READY,
    PLACE_UNLOADING,
} PlaceState;

// One model, in memory or not. It lasts as long as its roster, which owns all that it points to.
typedef struct Place {
    struct Place *next;
    char *source; // what the loader is given
    char *name;   // what clients call it; NULL until it has been loaded, if the server was started with it
    char *path;   // its real one; likewise
    bool pinned;  // the server was started with it
    PlaceState state;
    ServedModel *model; // only while it is ready
    int users;
    bool leaving;
    double last_use;
    int64_t load_count;
    int64_t loaded_at; // Unix time; this and the next two are of the last load
    int context;
    Purpose purpose;
} Place;

// One user's hold on a model. It must stay in place until it is released. A zeroed one holds nothing.
typedef struct Claim {
    Place *place;
    const ServedModel *model; // once granted: borrowed until the release
    Error error;              // if refused
    struct event *settled;    // the user's; activated once the claim is granted or refused
    struct Claim *next;
} Claim;

// Everything is borrowed for the roster's life.
typedef struct RosterOptions {
    struct event_base *loop;
    Workers *workers;
    Logger logger;
    ModelLoader *load;
    void *context;
    int idle_seconds; // a model that nobody has used for so long is unloaded; 0: never
} RosterOptions;

typedef struct Roster Roster;

// The caller owns the result.
Roster *roster_create(const RosterOptions *options, Error *error);

// Closes every model, which saves its cache. The workers must have stopped. Takes NULL.
void roster_free(Roster *roster);

// The places in the order they were added, the pinned ones first. NULL if there is none.
Place *roster_first(const Roster *roster);

// A place for a model that the server is started with. `source` is copied.
Place *roster_pin(Roster *roster, const char *source, Error *error);

// The place of a model that was found on disk: a new one, unless that name or those files have one
// already. An empty place takes the new path.
Place *roster_add(Roster *roster, const char *name, const char *path, Error *error);

// By its name, or by the source of a pinned one. NULL if there is none.
Place *roster_find(const Roster *roster, const char *name);

// The place that holds these files, or NULL.
Place *roster_find_path(const Roster *roster, const char *path);

void roster_claim(Roster *roster, Place *place, Claim *claim, struct event *settled);

// Refuses the claim with `reason`, if it is still waiting.
void roster_refuse(Roster *roster, Claim *claim, const Error *reason);

// Ends the claim, whatever has become of it.
void roster_release(Roster *roster, Claim *claim);

// To be called every second or so: unloads an idle model. False if a model's device has failed.
bool roster_tend(Roster *roster);
