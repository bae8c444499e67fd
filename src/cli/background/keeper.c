#include "cli/background/keeper.h"

#include "cli/background/background.h"
#include "cli/log.h"
#include "cli/terminal.h"

enum {
    UNWATCHED_IDLE_SECONDS = 30 * 60
};

static bool read_manager(const Flag *flag, const char *text, void *target, Error *error) {
    static const Manager managers[] = {MANAGER_DUNLIN, MANAGER_SYSTEMD, MANAGER_LAUNCHD};
    int index = 0;
    if (!flag_choose(flag, text, &index, error)) {
        return false;
    }
    *(Manager *)target = managers[index];
    return true;
}

const Flag keeper_flags[] = {
    {"--managed-by", "dunlin|systemd|launchd", "who keeps this server running; it then writes the log",
     read_manager, .offset = offsetof(Keeper, manager)},
    {0},
};

bool keeper_begin(Keeper *keeper, const Operands *operands, Error *error) {
    keeper->given = &operands->given;
    // The command that starts a background server has made room for it.
    return (keeper->manager == MANAGER_USER || log_open(error)) &&
           (keeper->manager == MANAGER_DUNLIN || background_make_room(error));
}

bool keeper_on_listen(const Keeper *keeper, const char *url, Error *error) {
    Error fault;
    if (instance_publish(url, keeper->manager, keeper->given, &fault)) {
        return true;
    }
    // Nothing could ever stop such a server.
    if (keeper->manager == MANAGER_DUNLIN) {
        *error = fault;
        return false;
    }
    terminal_say("'dunlin ps' will not find this server: %s", fault.message);
    return true;
}

void keeper_on_ready(const Keeper *keeper) {
    if (keeper->manager == MANAGER_DUNLIN) {
        log_take_stderr();
    }
}

int keeper_idle_seconds(const Keeper *keeper, int given) {
    bool is_chosen =
        keeper->manager == MANAGER_USER || flag_list_find(keeper->given, "--idle-unload") != NULL;
    return is_chosen ? given : UNWATCHED_IDLE_SECONDS;
}
