// What `serve` does so that other commands can find it, and so that it can run with nobody watching.
#pragma once

#include "cli/background/instance.h"

typedef struct Keeper {
    Manager manager;
    const FlagList *given; // borrowed
} Keeper;

extern const Flag keeper_flags[];

// In this order: before the server starts, once it has its port, and once it serves requests.
bool keeper_begin(Keeper *keeper, const Operands *operands, Error *error);
bool keeper_on_listen(const Keeper *keeper, const char *url, Error *error);
void keeper_on_ready(const Keeper *keeper);

// `given` is --idle-unload. Without that flag, a server that nobody watches does not hold its memory for
// ever.
int keeper_idle_seconds(const Keeper *keeper, int given);
