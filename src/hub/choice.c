#include "hub/choice.h"

#include "base/numbers.h"
#include "engine/plan.h"

enum {
    TRAINED_CONTEXT = 262144,
    SEQUENCES = 8,
    SCRATCH_MEGABYTES = 1000,
    WEIGHTS_PER_DRAFT = 12,
};

// From the best down. Every name is a short name in name.c.
static const struct {
    const char *name;
    size_t megabytes;       // of weights
    size_t token_kibibytes; // of keys and values
    size_t state_mebibytes;
} MODELS[] = {
    {"qwen3.8:27b", 16500, 64, 150}, {"qwen3.5:9b", 5700, 32, 50},  {"qwen3.5:4b", 2700, 32, 50},
    {"qwen3.5:2b", 1300, 12, 19},    {"qwen3.5:0.8b", 500, 12, 19},
};

bool choice_at(size_t index, const Device *device, size_t max_memory, Choice *choice) {
    if (index >= COUNT_OF(MODELS)) {
        return false;
    }
    size_t weights = MODELS[index].megabytes * 1000000;
    bool is_card = device->kind == BACKEND_CUDA;
    PlanInput input = {
        .device_memory = device->memory,
        .host_memory = is_card ? device->memory : 0,
        .shares_memory = !is_card,
        .weights = weights,
        .scratch = (size_t)SCRATCH_MEGABYTES * 1000000,
        .draft = device->kind != BACKEND_CPU ? weights / WEIGHTS_PER_DRAFT : 0,
        .page_size = (MODELS[index].token_kibibytes << 10) * PAGE_TOKENS,
        .state_size = MODELS[index].state_mebibytes << 20,
        .slot_size = MODELS[index].state_mebibytes << 20,
        .context = TRAINED_CONTEXT,
        .sequences = SEQUENCES,
        .max_memory = max_memory,
    };
    MemoryPlan plan;
    *choice = (Choice){
        .name = MODELS[index].name,
        .size = weights,
        .context = plan_memory(&input, &plan, &(Error){0}) ? plan.context : 0,
    };
    return true;
}

bool choice_best(const Device *device, size_t max_memory, Choice *choice) {
    for (size_t index = 0; choice_at(index, device, max_memory, choice); index++) {
        if (choice->context >= CHOICE_CONTEXT) {
            return true;
        }
    }
    return false;
}
