// failing_server MODEL KEY: the server, on a device that is lost once two requests share a step.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "server/server.h"
#include "support/spy.h"

static bool survives(void *context, const Step *step) {
    (void)context;
    return step->run_count < 2;
}

static ServedModel *load(void *context, const char *path, size_t memory_taken, Error *error) {
    (void)context;
    (void)memory_taken;
    ServedModel *model = memory_allocate(1, sizeof *model, error);
    if (model != NULL) {
        model->engine = spy_open(path, &(SpyOptions){.on_step = survives});
        model->name = text_format(error, "failing");
        model->defaults =
            (ReplySettings){.sampling = engine_facts(model->engine)->sampling, .max_tokens = -1};
    }
    return model;
}

static void say(void *context, const char *line) {
    (void)context;
    (void)fprintf(stderr, "%s\n", line);
}

static void announce(void *context, const char *url) {
    (void)context;
    (void)fprintf(stderr, "Listening on %s\n", url);
}

int main(int argc, char **argv) {
    if (argc != 3) {
        return EXIT_FAILURE;
    }
    (void)signal(SIGPIPE, SIG_IGN);
    ServerOptions options = {
        .host = "localhost",
        .access = {.key = argv[2]},
        .logger = {.write = say},
        .sources = (const char *[]){argv[1]},
        .source_count = 1,
        .load = load,
        .on_ready = announce,
    };
    Error error = {0};
    if (!server_run(&options, &error)) {
        say(NULL, error.message);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
