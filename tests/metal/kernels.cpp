extern "C" {
#include "metal/kernels.h"
}

#include "kernels.metal"

struct Group {
    const Dispatch *dispatch;
    uint3 place;
};

template <typename Arguments>
static void call(void (*function)(Arguments &, uint3, uint3, uint3), void *context, int index) {
    const Group *group = static_cast<const Group *>(context);
    function(*static_cast<Arguments *>(group->dispatch->arguments), group->place, {uint32_t(index), 0, 0},
             {uint32_t(group->dispatch->threads), 1, 1});
}

template <typename Arguments>
constexpr size_t arguments_size(void (*)(Arguments &, uint3, uint3, uint3)) {
    return sizeof(Arguments);
}

#define ENTRY(id, name)                                                                                      \
    {#name, arguments_size(name), name##_most_threads,                                                       \
     [](void *group, int index) { call(name, group, index); }},
static const CompiledKernel KERNELS[] = {SHARED_KERNELS(ENTRY) PRODUCT_KERNELS(ENTRY) PAGE_KERNELS(ENTRY)};

const CompiledKernel *kernel_find(const char *name) {
    for (const CompiledKernel &compiled : KERNELS) {
        if (strcmp(compiled.name, name) == 0) {
            return &compiled;
        }
    }
    return nullptr;
}

// Threadgroups run from the last to the first, which is not the order that a kernel might count on.
const char *kernel_run(const Dispatch *dispatch) {
    FIRST_KIND = dispatch->constants[0];
    SECOND_KIND = dispatch->constants[1];
    THIRD_KIND = dispatch->constants[2];
    FOURTH_KIND = dispatch->constants[3];
    STRIP_TILES = dispatch->constants[4];
    const size_t *grid = dispatch->grid;
    const char *failure = nullptr;
    for (size_t index = grid[0] * grid[1] * grid[2]; index-- > 0 && failure == nullptr;) {
        Group group = {dispatch,
                       {uint32_t(index % grid[0]), uint32_t(index / grid[0] % grid[1]),
                        uint32_t(index / grid[0] / grid[1])}};
        lanes_forget_memory();
        failure = fibers_run(int(dispatch->threads), dispatch->function->run_thread, &group);
    }
    return failure;
}
