// `dunlin stop`: ends servers, and waits for them.
#include "cli/background/instance.h"
#include "cli/terminal.h"
#include "cli/verbs.h"

typedef struct StopOptions {
    int port; // 0: all
} StopOptions;

static bool stop(void *context, Operands *operands, Error *error) {
    const StopOptions *options = context;
    Instances instances = {0};
    bool sound = operands_end(operands, error) && instances_list(&instances, error);
    int stopped = 0;
    for (int index = 0; sound && index < instances.count; index++) {
        const Instance *instance = &instances.items[index];
        if (options->port == 0 || options->port == instance->port) {
            terminal_say("Stopping the server at %s.", instance->url);
            sound = instance_stop(instance, error);
            stopped++;
        }
    }
    if (sound && stopped == 0) {
        terminal_say("No server is running%s.", options->port != 0 ? " on that port" : "");
    }
    instances_free(&instances);
    return sound;
}

static const Flag STOP_FLAGS[] = {
    {"--port", "N", "only the server on this port", flag_read_int, .offset = offsetof(StopOptions, port),
     .minimum = 1, .maximum = 65535},
    {0},
};

const Verb stop_verb = {
    .name = "stop",
    .operands = "",
    .summary = "Stop the running servers, which finish their requests and save the cache.",
    .examples = "  dunlin stop\n  dunlin stop --port 9000\n",
    .groups = (const FlagGroup[]){{"Choice", STOP_FLAGS, 0}, {0}},
    .options_size = sizeof(StopOptions),
    .run = stop,
};
