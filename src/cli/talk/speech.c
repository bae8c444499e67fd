#include "cli/talk/speech.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/terminal.h"

#define PROGRESS_SECONDS 0.5

static atomic_bool interrupted;
static void (*_Atomic waker)(void *context);
static struct sigaction earlier_interrupt;

static void on_interrupt(int number) {
    (void)number;
    interrupted = true;
    void (*wake)(void *context) = waker;
    if (wake != NULL) {
        wake(NULL);
    }
}

void speech_begin(Speech *speech, void (*wake)(void *context)) {
    double now = clock_seconds();
    *speech = (Speech){.started = now, .last_look = now};
    interrupted = false;
    waker = wake;
    struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = SA_RESTART | SA_RESETHAND};
    sigaction(SIGINT, &action, &earlier_interrupt);
}

bool speech_was_interrupted(void) {
    return interrupted;
}

bool speech_is_wanted(const Speech *speech) {
    return !interrupted && speech->fault.kind == ERROR_NONE;
}

bool speech_wants_progress(Speech *speech) {
    double now = clock_seconds();
    if (speech->has_spoken || now - speech->last_look < PROGRESS_SECONDS || !isatty(STDERR_FILENO)) {
        return false;
    }
    speech->last_look = now;
    return true;
}

// A line that wrapped could not be drawn over.
static void draw_line(const char *line) {
    int columns = terminal_columns() - 1;
    (void)fprintf(stderr, "\r%-*.*s\r", columns, columns, line);
}

void speech_show_progress(Speech *speech, int read, int total, double seconds_left) {
    Buffer line = {0};
    buffer_printf(&line, "Reading the prompt: %d of %d tokens", read, total);
    if (seconds_left > 0) {
        buffer_printf(&line, ", %s left", duration_text(seconds_left).text);
    }
    draw_line(buffer_text(&line));
    buffer_free(&line);
    speech->shows_progress = true;
}

static void make_way(Speech *speech, bool for_thinking) {
    if (speech->shows_progress) {
        draw_line("");
    }
    if (speech->shows_thinking != for_thinking) {
        terminal_set_faint(stderr, for_thinking);
        (void)fputs(for_thinking ? "" : "\n\n", stderr);
    }
    speech->shows_progress = false;
    speech->shows_thinking = for_thinking;
    speech->has_spoken = true;
}

void speech_think(Speech *speech, const char *text, size_t length) {
    make_way(speech, true);
    buffer_append(&speech->thinking, text, length);
    (void)terminal_write(stderr, text, length, &(Error){0});
}

void speech_say(Speech *speech, const char *text, size_t length) {
    make_way(speech, false);
    buffer_append(&speech->text, text, length);
    if (speech->fault.kind == ERROR_NONE) {
        (void)terminal_write(stdout, text, length, &speech->fault);
    }
}

void speech_end(Speech *speech) {
    make_way(speech, false);
    const Buffer *text = &speech->text;
    if (text->length > 0 && text->data[text->length - 1] != '\n' && speech->fault.kind == ERROR_NONE) {
        (void)terminal_write(stdout, "\n", 1, &speech->fault);
    }
    sigaction(SIGINT, &earlier_interrupt, NULL);
}

void speech_free(Speech *speech) {
    buffer_free(&speech->text);
    buffer_free(&speech->thinking);
}
