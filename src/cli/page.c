#include "cli/page.h"

#include <ctype.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "cli/agents/agent.h"
#include "cli/output.h"
#include "cli/terminal.h"

#ifdef __APPLE__
#define OPENER "open"
#else
#define OPENER "xdg-open"
#endif

void page_append_link(const char *url, const char *key, Buffer *link) {
    buffer_printf(link, "%s/#key=", url);
    for (const unsigned char *byte = (const unsigned char *)key; *byte != '\0'; byte++) {
        buffer_printf(link, isalnum(*byte) || strchr("-_.", *byte) != NULL ? "%c" : "%%%02X", *byte);
    }
}

// Any user can read a command line, so the browser is given a private file that leads on to the link.
bool page_open(const char *url, const char *key, Error *error) {
    Buffer link = {0};
    page_append_link(url, key, &link);
    Buffer redirection = {0};
    buffer_printf(&redirection, "<!doctype html>\n<meta http-equiv=\"refresh\" content=\"0;url=%s\">\n",
                  buffer_text(&link));
    Words words = {0};
    words_add(&words, OPENER);
    bool ready = output_print(&link, error) && agent_add_file(&redirection, ".html", &words, error) &&
                 words_check(&words, error);
    if (ready) {
        // The desktop entry's terminal closes as this ends, and must not take the browser with it.
        (void)signal(SIGHUP, SIG_IGN);
        (void)signal(SIGPIPE, SIG_DFL);
        (void)signal(SIGXFSZ, SIG_DFL);
        execvp(OPENER, words.items);
        terminal_say("This machine has no " OPENER ": open that link in a browser.");
    }
    words_free(&words);
    buffer_free(&redirection);
    buffer_free(&link);
    return ready;
}
