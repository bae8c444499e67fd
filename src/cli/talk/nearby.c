#include "cli/talk/nearby.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

enum {
    WAKE_MILLISECONDS = 200
};

// The engine and a signal handler must both wake this thread, and a pipe is what both may write to.
// It stays open, since a handler can still be running on another thread after it has been removed.
static int doorbell[2] = {-1, -1};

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
    if (poll(&(struct pollfd){.fd = doorbell[0], .events = POLLIN}, 1, WAKE_MILLISECONDS) > 0) {
        ssize_t count = read(doorbell[0], rings, sizeof rings);
        (void)count;
    }
}

// With no tools declared, there are no events but these two.
static void show(void *speech, int choice, const ReplyEvent *event) {
    (void)choice;
    if (event->kind == REPLY_THINKING) {
        speech_think(speech, event->text, event->length);
    } else if (event->kind == REPLY_TEXT) {
        speech_say(speech, event->text, event->length);
    }
}

static void show_progress(Engine *engine, Speech *speech) {
    EngineStatus status;
    engine_status(engine, &status);
    const RequestStatus *request = &status.requests[0];
    if (status.request_count > 0 && request->phase != PHASE_WRITING) {
        speech_show_progress(speech, request->prompt_done, request->prompt_tokens, request->seconds_left);
    }
}

static bool conclude(const Reply *reply, const Order *order, Speech *speech, Error *error) {
    if (reply->finish == FINISH_FAILED) {
        *error = reply->ending.error;
        return false;
    }
    const Timings *timings = &reply->ending.timings;
    speech->tally = (Tally){
        .cut_off = reply->finish == FINISH_LENGTH,
        .prompt_tokens = order->prompt.tokens.count,
        .reused_tokens = timings->cache_n,
        .reply_tokens = reply->token_count,
        .prompt_speed = timings_prompt_speed(timings),
        .reply_speed = timings_reply_speed(timings),
    };
    return true;
}

static bool generate(Engine *engine, const Order *order, Speech *speech, Error *error) {
    GenerationHooks hooks = {.wake = ring, .event = show, .context = speech};
    Generation *generation = generation_start(engine, order, 0, hooks, error);
    if (generation == NULL) {
        return false;
    }
    while (!generation_advance(generation)) {
        if (!speech_is_wanted(speech)) {
            generation_cancel(generation);
        } else if (speech_wants_progress(speech)) {
            show_progress(engine, speech);
        }
        wait_for_ring();
    }
    bool generated = conclude(generation_reply(generation), order, speech, error);
    generation_free(generation);
    return generated;
}

bool nearby_answer(const ServedModel *model, const Dialect *dialect, const Buffer *request, Speech *speech,
                   Error *error) {
    if (!install_doorbell(error)) {
        return false;
    }
    speech_begin(speech, ring);
    Json *body = NULL;
    Order order = order_start(model);
    bool answered = json_parse(request->data, request->length, &body, error) &&
                    dialect->read(model, body, &order, error) &&
                    generate(model->engine, &order, speech, error);
    speech_end(speech);
    order_free(&order);
    json_object_put(body);
    return answered;
}
