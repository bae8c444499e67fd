// The log of the servers that nobody watches: logs/server.log in Dunlin's home. Several may share it.
// When it is full it becomes server.log.1, and so on, and the oldest goes.
#pragma once

#include "base/error.h"

enum {
    LOG_FULL_SIZE = 4 << 20,
    LOG_OLD_FILES = 3,
};

// The path of the newest file for 0, and of older ones for more. The caller frees it.
char *log_path(int age, Error *error);

// From now on this process writes the log. Call it before there are threads.
bool log_open(Error *error);

// Closes stderr's file, and makes the log its place, so that even a crash's last words are kept.
void log_take_stderr(void);
bool log_has_stderr(void);

// Adds a line with the time and the process. False if the log is not open. Any thread may call this.
bool log_append(const char *line);
