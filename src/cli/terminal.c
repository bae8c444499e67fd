#include "cli/terminal.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/utf8.h"
#include "cli/log.h"

static void write_printable(FILE *stream, const char *text, size_t length) {
    for (size_t at = 0; at < length;) {
        int32_t code_point = 0;
        size_t size = utf8_decode(text + at, length - at, &code_point);
        bool is_control = code_point < 0x20 || (code_point >= 0x7f && code_point < 0xa0);
        if (size > 0 && (!is_control || code_point == '\n' || code_point == '\t')) {
            (void)fwrite(text + at, 1, size, stream);
        }
        at += size > 0 ? size : 1;
    }
}

__attribute__((format(printf, 2, 0))) static void say(bool is_detail, const char *format, va_list arguments) {
    char line[2048];
    (void)vsnprintf(line, sizeof line, format, arguments);
    // A model's name comes from its file.
    for (char *at = line; *at != '\0'; at++) {
        if ((unsigned char)*at < ' ' && *at != '\n') {
            *at = ' ';
        }
    }
    bool is_logged = log_append(line);
    if (!is_logged || !(is_detail || log_has_stderr())) {
        (void)fprintf(stderr, "%s\n", line);
    }
}

void terminal_say(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    say(false, format, arguments);
    va_end(arguments);
}

void terminal_note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    say(true, format, arguments);
    va_end(arguments);
}

bool terminal_is_attended(void) {
    return isatty(STDIN_FILENO) && isatty(STDERR_FILENO);
}

bool terminal_confirm(const char *question) {
    (void)fprintf(stderr, "%s [Y/n] ", question);
    char answer[64];
    return fgets(answer, sizeof answer, stdin) != NULL && strchr("yY\n", answer[0]) != NULL;
}

int terminal_columns(void) {
    struct winsize window;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 80;
}

DurationText duration_text(double seconds) {
    int whole = (int)fmin(ceil(seconds), 1e6);
    DurationText duration;
    (void)snprintf(duration.text, sizeof duration.text, "%d:%02d", whole / 60, whole % 60);
    return duration;
}

static void say_line(void *context, const char *line) {
    (void)context;
    terminal_say("%s", line);
}

Logger terminal_logger(void) {
    return (Logger){.write = say_line};
}

bool terminal_write(FILE *stream, const char *text, size_t length, Error *error) {
    if (isatty(fileno(stream))) {
        write_printable(stream, text, length);
    } else {
        (void)fwrite(text, 1, length, stream);
    }
    return (fflush(stream) == 0 && !ferror(stream)) || error_from_errno(error, "cannot write the output");
}

static void set_style(FILE *stream, const char *code) {
    const char *no_colour = getenv("NO_COLOR");
    const char *kind = getenv("TERM");
    if (isatty(fileno(stream)) && (no_colour == NULL || no_colour[0] == '\0') && kind != NULL &&
        strcmp(kind, "dumb") != 0) {
        (void)fputs(code, stream);
    }
}

void terminal_set_faint(FILE *stream, bool faint) {
    set_style(stream, faint ? "\033[2m" : "\033[0m");
}

void terminal_set_bold(FILE *stream, bool bold) {
    set_style(stream, bold ? "\033[1m" : "\033[0m");
}
