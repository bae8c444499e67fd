#include "cli/log.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "cli/home.h"

static char *paths[1 + LOG_OLD_FILES]; // NULL until the log is open
static atomic_bool has_stderr;

char *log_path(int age, Error *error) {
    char name[40];
    (void)snprintf(name, sizeof name, age > 0 ? "logs/server.log.%d" : "logs/server.log", age);
    return home_path(name, error);
}

static int open_newest(void) {
    return open(paths[0], O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
}

static bool is_full(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && status.st_size >= LOG_FULL_SIZE;
}

// Of the writers that find one file full, the first to lock it moves it, and the rest then find a new one.
static void rotate(void) {
    int full = open_newest();
    if (full < 0) {
        return;
    }
    if (flock(full, LOCK_EX) == 0 && is_full(paths[0])) {
        for (int age = LOG_OLD_FILES; age > 0; age--) {
            (void)rename(paths[age - 1], paths[age]);
        }
    }
    close(full);
}

// The file is opened anew for each line, because another server may have rotated it. A log that cannot be
// written is no reason to stop serving.
static void append(const char *bytes, size_t size) {
    if (is_full(paths[0])) {
        rotate();
    }
    int file = open_newest();
    if (file >= 0) {
        (void)file_write_all(file, bytes, size);
        if (has_stderr) {
            dup2(file, STDERR_FILENO);
        }
        close(file);
    }
}

bool log_open(Error *error) {
    char *folder = home_folder("logs", error);
    bool named = folder != NULL;
    free(folder);
    for (int age = LOG_OLD_FILES; named && age >= 0; age--) {
        paths[age] = log_path(age, error);
        named = paths[age] != NULL;
    }
    if (!named) {
        return false;
    }
    int file = open_newest();
    return (file >= 0 && close(file) == 0) || error_from_errno(error, "cannot write %s", paths[0]);
}

void log_take_stderr(void) {
    // Stdout is the null device. It will do if the log cannot be opened just now.
    dup2(STDOUT_FILENO, STDERR_FILENO);
    has_stderr = true;
    append("", 0);
}

bool log_has_stderr(void) {
    return has_stderr;
}

bool log_append(const char *line) {
    if (paths[0] == NULL) {
        return false;
    }
    char stamp[32] = "";
    struct tm calendar;
    if (localtime_r(&(time_t){time(NULL)}, &calendar) != NULL) {
        (void)strftime(stamp, sizeof stamp, "%Y-%m-%d %H:%M:%S", &calendar);
    }
    Buffer entry = {0};
    buffer_printf(&entry, "%s [%ld] %s\n", stamp, (long)getpid(), line);
    append(entry.data, entry.length);
    buffer_free(&entry);
    return true;
}
