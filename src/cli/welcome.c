// `dunlin`, with nothing after it.
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/cpu.h"
#include "base/numbers.h"
#include "cli/background/instance.h"
#include "cli/help.h"
#include "engine/plan.h"
#include "hub/choice.h"
#include "hub/hub.h"

enum {
    MOST_DOWNLOADS_SHOWN = 8
};

static void print_machine(const Device *device) {
    static const char *const PLACES[] = {
        [BACKEND_CPU] = "the processor", [BACKEND_CUDA] = "an NVIDIA card", [BACKEND_METAL] = "an Apple GPU"};
    help_print_heading("This machine");
    printf("  Models run on %s, with %s of memory", PLACES[device->kind], spell_size(device->memory).text);
    if (device->kind == BACKEND_CPU) {
        printf(" and %d threads", cpu_default_threads());
    }
    printf(".\n");
    if (device->notice[0] != '\0') {
        printf("  Dunlin is %s\n", device->notice);
    }
}

static void print_choices(const Device *device, const char *best) {
    help_print_heading("Models, from the best down");
    Choice choice;
    for (size_t index = 0; choice_at(index, device, 0, &choice); index++) {
        printf("  %-16s %8s  ", choice.name, size_text(choice.size).text);
        if (choice.context == 0) {
            printf("does not fit");
        } else {
            printf("fits, with about %dK tokens of context", divide_up(choice.context, 1024));
        }
        printf("%s%s\n", strcmp(choice.name, best) == 0 ? "; the best for an agent" : "",
               hub_is_on_disk(choice.name) ? "; downloaded" : "");
    }
}

static bool print_downloads(Error *error) {
    HubModels models = {0};
    bool listed = hub_list(&models, error);
    size_t count = 0;
    for (const HubModel *model = models.items; listed && model < models.items + models.count; model++) {
        if (model->path != NULL && count++ == 0) {
            help_print_heading("Downloaded");
        }
        if (model->path != NULL && count <= MOST_DOWNLOADS_SHOWN) {
            printf("  %s (%s)\n", model->name, size_text(model->size).text);
        }
    }
    if (count > MOST_DOWNLOADS_SHOWN) {
        printf("  and %zu more: see 'dunlin ls'\n", count - MOST_DOWNLOADS_SHOWN);
    } else if (listed && count == 0) {
        printf("\nNo model is downloaded yet.\n");
    }
    hub_models_free(&models);
    return listed;
}

static bool print_servers(Error *error) {
    Instances instances = {0};
    bool listed = instances_list(&instances, error);
    if (instances.count > 0) {
        help_print_heading("Running (see 'dunlin ps')");
    }
    for (int index = 0; index < instances.count; index++) {
        printf("  %s/v1\n", instances.items[index].url);
    }
    instances_free(&instances);
    return listed;
}

static void print_step(const char *verb, const char *operand, const char *purpose) {
    int used = printf("  dunlin %s %s", verb, operand);
    printf("%*s%s\n", max_int(34 - used, 2), "", purpose);
}

static void print_next_steps(const char *model) {
    help_print_heading("Next");
    print_step("launch", "claude", "open a coding agent; or codex, opencode, pi, hermes");
    print_step("run", model, "chat in the terminal");
    print_step("launch", "page", "chat in the browser");
    print_step("serve", model, "serve OpenAI's and Anthropic's APIs");
    print_step("pull", model, "only download it");
    print_step("help", "", "list every verb");
}

bool help_print_welcome(Error *error) {
    Device device;
    if (!backend_find_device(BACKEND_AUTO, &device, error)) {
        return false;
    }
    Choice best;
    const char *model = choice_best(&device, 0, &best) ? best.name : "smollm2:360m";
    printf("Dunlin %s runs open language models on this computer.\n", DUNLIN_VERSION);
    print_machine(&device);
    print_choices(&device, model);
    // A home that cannot be read is no reason to hide the rest.
    Error fault;
    if (!print_downloads(&fault) || !print_servers(&fault)) {
        printf("\n%s\n", fault.message);
    }
    print_next_steps(model);
    return true;
}
