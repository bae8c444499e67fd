#include "cli/background/spawn.h"

#include "base/file.h"
#include "cli/terminal.h"
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_INHERITED_FILES = 1024
};

static const char FAILURE_PREFIX[] = "dunlin: ";

// Runs between fork and exec, where only the simplest calls are safe. The second fork leaves the server
// nobody's child, so that an agent which takes this process over never waits for it or kills it.
static _Noreturn void become_server(char *const *words, int voice) {
    if (setsid() < 0 || fork() != 0) {
        _exit(EXIT_SUCCESS);
    }
    pid_t pid = getpid();
    int null = open("/dev/null", O_RDWR);
    if (null >= 0 && dup2(voice, STDERR_FILENO) >= 0 && dup2(null, STDIN_FILENO) >= 0 &&
        dup2(null, STDOUT_FILENO) >= 0 && write(STDERR_FILENO, &pid, sizeof pid) == sizeof pid) {
        // Whoever waits for the end of a pipe that it gave the command must not wait for the server.
        for (int file = STDERR_FILENO + 1; file < MOST_INHERITED_FILES; file++) {
            close(file);
        }
        execv(words[0], words);
    }
    _exit(EXIT_FAILURE);
}

// A warning has the same prefix as a failure, so such a line is held back until another follows it.
static bool relay(FILE *voice, Error *error) {
    char line[2048];
    char held[sizeof line] = "";
    while (fgets(line, sizeof line, voice) != NULL) {
        line[strcspn(line, "\n")] = '\0';
        if (held[0] != '\0') {
            terminal_say("%s", held);
        }
        bool may_be_failure = text_starts_with(line, FAILURE_PREFIX);
        (void)snprintf(held, sizeof held, "%s", may_be_failure ? line : "");
        if (!may_be_failure) {
            terminal_say("%s", line);
        }
    }
    return held[0] == '\0' || error_set(error, ERROR_SYSTEM, "%s", held + strlen(FAILURE_PREFIX));
}

bool spawn_server(const Words *words, pid_t *pid, Error *error) {
    int ends[2];
    if (pipe(ends) != 0) {
        return error_from_errno(error, "cannot make a pipe");
    }
    pid_t child = fork();
    if (child == 0) {
        become_server(words->items, ends[1]);
    }
    close(ends[1]);
    FILE *voice = child > 0 && waitpid(child, NULL, 0) != 0 ? fdopen(ends[0], "r") : NULL;
    if (voice == NULL) {
        error_write_errno(error, "cannot start the server");
        close(ends[0]);
        return false;
    }
    bool spawned = (fread(pid, sizeof *pid, 1, voice) == 1 ||
                    error_set(error, ERROR_SYSTEM, "cannot start the server")) &&
                   relay(voice, error);
    (void)fclose(voice);
    return spawned;
}
