#include "cli/background/service.h"

#include <errno.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "hub/environment.h"

#ifdef __APPLE__
extern char **environ;
#endif

static bool exists_under(const char *folder, const char *name) {
    char *path = folder != NULL ? text_format(&(Error){0}, "%s/%s", folder, name) : NULL;
    bool exists = path != NULL && path_exists(path);
    free(path);
    return exists;
}

#define ENABLED_UNIT "systemd/user/default.target.wants/dunlin.service"

Manager service_find_enabled(void) {
    const char *home = environment_text("HOME");
    const char *configuration = environment_text("XDG_CONFIG_HOME");
    if (environment_text("DUNLIN_HOME") != NULL) {
        return MANAGER_USER;
    }
    if (configuration != NULL ? exists_under(configuration, ENABLED_UNIT)
                              : exists_under(home, ".config/" ENABLED_UNIT)) {
        return MANAGER_SYSTEMD;
    }
    return exists_under(home, "Library/LaunchAgents/dunlin.plist") ? MANAGER_LAUNCHD : MANAGER_USER;
}

static bool run_command(char *const *words, Error *error) {
    pid_t child = 0;
    int status = 0;
    errno = posix_spawnp(&child, words[0], NULL, NULL, words, environ);
    if (errno != 0 || waitpid(child, &status, 0) < 0) {
        return error_from_errno(error, "cannot run %s", words[0]);
    }
    return status == 0 || error_set(error, ERROR_SYSTEM, "%s could not start Dunlin's unit", words[0]);
}

bool service_start(Manager manager, Error *error) {
    if (manager == MANAGER_SYSTEMD) {
        return run_command((char *[]){"systemctl", "--user", "start", "dunlin.service", NULL}, error);
    }
    char target[48];
    (void)snprintf(target, sizeof target, "gui/%lu/dunlin", (unsigned long)getuid());
    return run_command((char *[]){"launchctl", "kickstart", target, NULL}, error);
}

const char *service_remedy(Manager manager) {
    switch (manager) {
    case MANAGER_SYSTEMD:
        return "systemctl --user restart dunlin";
    case MANAGER_LAUNCHD:
        return "launchctl kickstart -k gui/$UID/dunlin";
    default:
        return "dunlin stop";
    }
}
