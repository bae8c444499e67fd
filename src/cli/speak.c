#include "cli/speak.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "cli/terminal.h"

// The engine and a signal handler must both wake this thread, and a pipe is what both may write to.
// It stays open, since a handler can still be running on another thread after it has been removed.
static int doorbell[2] = {-1, -1};
static atomic_bool interrupted;

static bool install_doorbell(Error *error) {
    return doorbell[0] >= 0 || (pipe(doorbell) == 0 && fcntl(doorbell[1], F_SETFL, O_NONBLOCK) == 0) ||
           error_from_errno(error, "cannot make a pipe");
}

static void ring(void *context) {
    (void)context;
    int saved = errno;
    // It fails only if the pipe is full of rings already.
    ssize_t written = write(doorbell[1], "", 1);
    (void)written;
    errno = saved;
}

static void wait_for_ring(void) {
    char rings[256];
    while (read(doorbell[0], rings, sizeof rings) < 0 && errno == EINTR) {
    }
}

static void on_interrupt(int number) {
    (void)number;
    interrupted = true;
    ring(NULL);
}

typedef struct Speech {
    bool thinking;  // thoughts are being shown
    bool line_open; // stdout's last line has no newline yet
    Error fault;
} Speech;

static void set_thinking(Speech *speech, bool thinking) {
    if (speech->thinking != thinking) {
        terminal_set_faint(stderr, thinking);
        (void)fputs(thinking ? "" : "\n\n", stderr);
        speech->thinking = thinking;
    }
}

// With no tools declared, there are no events but these two.
static void show(void *context, int choice, const ReplyEvent *event) {
    (void)choice;
    Speech *speech = context;
    set_thinking(speech, event->kind == REPLY_THINKING);
    if (event->kind == REPLY_THINKING) {
        (void)terminal_write(stderr, event->text, event->length, &(Error){0});
    } else if (event->kind == REPLY_TEXT && speech->fault.kind == ERROR_NONE) {
        (void)terminal_write(stdout, event->text, event->length, &speech->fault);
        speech->line_open = event->text[event->length - 1] != '\n';
    }
}

static void follow(Generation *generation, Speech *speech) {
    while (!generation_advance(generation)) {
        if (interrupted || speech->fault.kind != ERROR_NONE) {
            generation_cancel(generation);
        }
        wait_for_ring();
    }
    set_thinking(speech, false);
    if (speech->line_open && speech->fault.kind == ERROR_NONE) {
        (void)terminal_write(stdout, "\n", 1, &speech->fault);
    }
    if (generation_reply(generation)->finish == FINISH_FAILED) {
        speech->fault = generation_reply(generation)->ending.error;
    }
}

static void report(const Reply *reply, const Order *order, bool show_timings) {
    terminal_set_faint(stderr, true);
    if (reply->finish == FINISH_LENGTH) {
        terminal_say("The reply was cut off: %s.", reply->token_count == order->settings.max_tokens
                                                       ? "it reached --max-tokens"
                                                       : "the context is full");
    }
    if (show_timings) {
        const Timings *timings = &reply->ending.timings;
        terminal_say("prompt %d tokens (%d reused) at %.0f/s, reply %d tokens at %.1f/s",
                     order->prompt.tokens.count, timings->cache_n, timings_prompt_speed(timings),
                     reply->token_count, timings_reply_speed(timings));
    }
    terminal_set_faint(stderr, false);
}

static bool remember(const Reply *reply, Conversation *conversation, Error *error) {
    Message *message = conversation_add_message(conversation, ROLE_ASSISTANT, error);
    if (message == NULL) {
        return false;
    }
    Buffer text = {0};
    reply_gather(reply, BLOCK_TEXT, &text);
    reply_gather(reply, BLOCK_THINKING, &message->reasoning);
    bool kept = buffer_check(&text, error) && buffer_check(&message->reasoning, error) &&
                message_add_text(message, buffer_text(&text), text.length, error);
    buffer_free(&text);
    return kept;
}

static bool generate(const ServedModel *model, Order *order, bool show_timings, Error *error) {
    Speech speech = {0};
    GenerationHooks hooks = {.wake = ring, .event = show, .context = &speech};
    Generation *generation = generation_start(model->engine, order, 0, hooks, error);
    if (generation == NULL) {
        return false;
    }
    follow(generation, &speech);
    *error = speech.fault;
    bool spoken =
        error->kind == ERROR_NONE && remember(generation_reply(generation), &order->conversation, error);
    if (spoken) {
        report(generation_reply(generation), order, show_timings);
    }
    generation_free(generation);
    return spoken;
}

bool speak(const ServedModel *model, Order *order, SpeakOptions options, Error *error) {
    if (!install_doorbell(error)) {
        return false;
    }
    interrupted = false;
    // The handler serves once, so that a second Ctrl-C ends the process.
    struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = SA_RESTART | SA_RESETHAND};
    struct sigaction earlier;
    sigaction(SIGINT, &action, &earlier);
    bool spoken = generate(model, order, options.show_timings, error);
    sigaction(SIGINT, &earlier, NULL);
    // Passing it on only now leaves the terminal tidy.
    if (interrupted && !options.catch_interrupt) {
        (void)raise(SIGINT);
    }
    return spoken;
}
