// One reply, written to the terminal as it comes: text on stdout, and thinking and progress on stderr.
#pragma once

#include "base/buffer.h"

// What is known of a reply once it has ended by itself.
typedef struct Tally {
    bool cut_off;
    int prompt_tokens;
    int reused_tokens;
    int reply_tokens;
    double prompt_speed; // in tokens a second
    double reply_speed;
} Tally;

typedef struct Speech {
    Buffer text; // owned, like `thinking`: all that has been said
    Buffer thinking;
    Tally tally;
    Error fault; // stdout has failed

    double started;
    double last_look;
    bool has_spoken;
    bool shows_progress;
    bool shows_thinking;
} Speech;

// From here to speech_end, Ctrl-C does not end the process. It calls `wake` instead, which may be NULL and
// must be safe in a signal handler. A second one does end it. One speech may be under way at a time.
void speech_begin(Speech *speech, void (*wake)(void *context));
void speech_end(Speech *speech);
void speech_free(Speech *speech);

// Whether Ctrl-C was pressed since the last speech began.
bool speech_was_interrupted(void);

// Whether there is any point in going on.
bool speech_is_wanted(const Speech *speech);

// True now and then while a person has been waiting for the first word: time to call speech_show_progress.
bool speech_wants_progress(Speech *speech);

// `seconds_left` is 0 if it is not known.
void speech_show_progress(Speech *speech, int read, int total, double seconds_left);

void speech_think(Speech *speech, const char *text, size_t length);
void speech_say(Speech *speech, const char *text, size_t length);
