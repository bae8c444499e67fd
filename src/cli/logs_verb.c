// `dunlin logs`: what the background servers have said.
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "cli/log.h"
#include "cli/terminal.h"
#include "cli/verbs.h"

#define FOLLOW_PAUSE_SECONDS 0.1

typedef struct LogsOptions {
    int lines;
    bool follow;
} LogsOptions;

typedef struct Reader {
    const char *path;
    int file; // -1 while there is none
    Buffer text;
} Reader;

static bool read_to_end(Reader *reader, Error *error) {
    if (reader->file < 0) {
        reader->file = open(reader->path, O_RDONLY | O_CLOEXEC);
    }
    if (reader->file < 0) {
        return errno == ENOENT || error_from_errno(error, "%s", reader->path);
    }
    char block[16384];
    ssize_t count = 0;
    while ((count = read(reader->file, block, sizeof block)) > 0) {
        buffer_append(&reader->text, block, (size_t)count);
    }
    return (count == 0 || error_from_errno(error, "%s", reader->path)) && buffer_check(&reader->text, error);
}

static bool was_rotated(const Reader *reader) {
    struct stat opened;
    struct stat named;
    return fstat(reader->file, &opened) == 0 && stat(reader->path, &named) == 0 &&
           opened.st_ino != named.st_ino;
}

static void close_file(Reader *reader) {
    if (reader->file >= 0) {
        close(reader->file);
    }
    reader->file = -1;
}

static void keep_last_lines(Buffer *text, int lines) {
    size_t start = text->length;
    while (start > 0 && (text->data[start - 1] != '\n' || lines-- > 0)) {
        start--;
    }
    buffer_drop_front(text, start);
}

static bool print(Buffer *text, Error *error) {
    bool printed = terminal_write(stdout, buffer_text(text), text->length, error);
    buffer_truncate(text, 0);
    return printed;
}

static bool follow(Reader *reader, Error *error) {
    for (;;) {
        clock_sleep(FOLLOW_PAUSE_SECONDS);
        // Asked first, so that the old file's last lines are not missed.
        bool rotated = was_rotated(reader);
        if (!read_to_end(reader, error) || !print(&reader->text, error)) {
            return false;
        }
        if (rotated) {
            close_file(reader);
        }
    }
}

static bool read_old_files(Buffer *text, Error *error) {
    bool sound = true;
    for (int age = LOG_OLD_FILES; sound && age > 0; age--) {
        char *path = log_path(age, error);
        sound = path != NULL && (!path_exists(path) || file_read(path, text, error));
        free(path);
    }
    return sound;
}

static bool show_logs(void *context, Operands *operands, Error *error) {
    const LogsOptions *options = context;
    char *path = operands_end(operands, error) ? log_path(0, error) : NULL;
    Reader reader = {.path = path, .file = -1};
    bool sound = path != NULL && read_old_files(&reader.text, error) && read_to_end(&reader, error);
    if (sound && reader.text.length == 0) {
        terminal_say("%s is empty: no server has run in the background.", path);
    }
    keep_last_lines(&reader.text, options->lines);
    sound = sound && print(&reader.text, error) && (!options->follow || follow(&reader, error));
    close_file(&reader);
    buffer_free(&reader.text);
    free(path);
    return sound;
}

static const Flag LOGS_FLAGS[] = {
    {"--lines", "N", "how many of the last lines to show", flag_read_int,
     .offset = offsetof(LogsOptions, lines), .initial = "50", .maximum = 1e9},
    {"--follow", NULL, "go on showing new lines, until Ctrl-C", flag_read_switch,
     .offset = offsetof(LogsOptions, follow)},
    {0},
};

const Verb logs_verb = {
    .name = "logs",
    .operands = "",
    .summary = "Show the background server's log.",
    .examples = "  dunlin logs\n  dunlin logs --lines 0 --follow\n",
    .groups = (const FlagGroup[]){{"Output", LOGS_FLAGS, 0}, {0}},
    .options_size = sizeof(LogsOptions),
    .run = show_logs,
};
