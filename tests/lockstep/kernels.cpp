#include "lockstep/prelude.inc"

#include "backend/gpu/kernels/shared.inc"
#include "lockstep/instructions.inc"

#include "backend/gpu/cuda/prompt_feed.cuh"

#include "backend/gpu/cuda/attention.cuh"
#include "backend/gpu/cuda/delta_scan.cuh"
#include "backend/gpu/cuda/experts.cuh"
#include "backend/gpu/cuda/matmul_generated.cuh"
#include "backend/gpu/cuda/matmul_prompt.cuh"

extern "C" {
#include "lockstep/kernels.h"
}

#define KERNEL_ENTRY(id, name) name,
static void (*const KERNELS[KERNEL_COUNT])(const void *, Place) = {SHARED_KERNELS(KERNEL_ENTRY)
                                                                       MATRIX_KERNELS(KERNEL_ENTRY)};

struct Running {
    const Launch *launch;
    Place place;
};

static void run_thread(void *context, int thread) {
    const Running *running = static_cast<const Running *>(context);
    Place place = running->place;
    place.thread = thread;
    threadgroup.has_awaited[thread] = false;
    pending_copies[thread].copies.clear();
    KERNELS[running->launch->kernel](&running->launch->arguments, place);
    if (!threadgroup.has_awaited[thread]) {
        fiber_fail("a thread ended without waiting for the kernels before it");
    }
}

// Threadgroups run from the last to the first, which is not the order that a kernel might count on.
const char *lockstep_run(const Launch *launch) {
    Grid grid = launch->grid;
    if (min({grid.x, grid.y, grid.z, launch->threads}) < 1 || max(grid.y, grid.z) > 65535 ||
        launch->threads > FIBER_LIMIT || launch->threads % LANES != 0) {
        return "a launch has a shape that a GPU would refuse";
    }
    const char *failure = nullptr;
    for (int index = grid.x * grid.y * grid.z - 1; index >= 0 && failure == nullptr; index--) {
        Place place = {index % grid.x, index / grid.x % grid.y, index / grid.x / grid.y, 0, launch->threads};
        Running running = {launch, place};
        threadgroup.declared_size = 0;
        threadgroup.asked.assign(size_t(launch->shared_bytes), 0xff);
        failure = fibers_run(launch->threads, run_thread, &running);
    }
    return failure;
}
