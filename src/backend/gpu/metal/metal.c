// Metal orders only work on buffers that it sees bound, and these kernels reach theirs by address. So the
// order is spelt out: a barrier between launches, a fence between command buffers, and a wait before the
// processor touches a buffer.
#include "backend/gpu/metal/metal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/gpu/metal/memory.h"
#include "backend/gpu/metal/pipelines.h"
#include "base/memory.h"

enum {
    OLDEST_MACOS = 15,
    // macOS ends a command buffer that keeps the screen waiting, so each gets only so much work. The GPU also
    // starts on the first while the rest are encoded.
    COMMANDS_BUDGET = 64,
    PROMPT_MATMUL_COST = 16, // any other launch costs 1
    MOST_PENDING = 32,       // a queue has room for 64
};

typedef struct Metal {
    Driver driver;
    MetalApi api;
    Object device;
    Object queue;
    Object fence;
    MetalMemory *memory;
    Pipelines *pipelines;
    Object pending[MOST_PENDING]; // a ring of the command buffers that have not been waited for
    int first_pending;
    int pending_count;
    Error failure; // of the first of them that failed, until a wait reports it
} Metal;

// ---- Waiting ----

static void retire_oldest(Metal *metal) {
    const MetalApi *api = &metal->api;
    Object commands = metal->pending[metal->first_pending];
    SEND(api, commands, wait);
    if (SEND(api, commands, status) != METAL_COMMANDS_COMPLETED && metal->failure.kind == ERROR_NONE) {
        Object failure = SEND(api, commands, failure);
        metal_write_error(api, failure, "finish its work", &metal->failure);
        if (SEND(api, failure, code) == METAL_COMMANDS_OUT_OF_MEMORY) {
            metal->failure.kind = ERROR_MEMORY;
        }
    }
    SEND(api, commands, release);
    metal->first_pending = (metal->first_pending + 1) % MOST_PENDING;
    metal->pending_count--;
}

static void retire_all(Metal *metal) {
    void *pool = metal->api.open_pool();
    while (metal->pending_count > 0) {
        retire_oldest(metal);
    }
    metal->api.drain_pool(pool);
}

static bool wait_for_work(Driver *driver, Error *error) {
    Metal *metal = (Metal *)driver;
    retire_all(metal);
    if (metal->failure.kind == ERROR_NONE) {
        return true;
    }
    *error = metal->failure;
    metal->failure.kind = ERROR_NONE;
    return false;
}

// ---- Memory ----

static DeviceAddress allocate(Driver *driver, size_t size, Error *error) {
    Metal *metal = (Metal *)driver;
    void *pool = metal->api.open_pool();
    DeviceAddress address = metal_memory_allocate(metal->memory, size, error);
    metal->api.drain_pool(pool);
    return address;
}

static void release(Driver *driver, DeviceAddress address) {
    Metal *metal = (Metal *)driver;
    retire_all(metal);
    void *pool = metal->api.open_pool();
    metal_memory_release(metal->memory, address);
    metal->api.drain_pool(pool);
}

static size_t free_memory(Driver *driver) {
    Metal *metal = (Metal *)driver;
    void *pool = metal->api.open_pool();
    size_t limit = SEND(&metal->api, metal->device, working_set);
    size_t taken = SEND(&metal->api, metal->device, allocated);
    metal->api.drain_pool(pool);
    return limit > taken ? limit - taken : 0;
}

static uint8_t *reach(Driver *driver, DeviceAddress address, size_t size, Error *error) {
    const MetalMemory *memory = ((Metal *)driver)->memory;
    return wait_for_work(driver, error) ? metal_memory_find(memory, address, size, error) : NULL;
}

static bool upload(Driver *driver, DeviceAddress target, const void *bytes, size_t size, Error *error) {
    uint8_t *shared = reach(driver, target, size, error);
    if (shared != NULL) {
        memcpy(shared, bytes, size);
    }
    return shared != NULL;
}

static bool download(Driver *driver, void *bytes, DeviceAddress source, size_t size, Error *error) {
    const uint8_t *shared = reach(driver, source, size, error);
    if (shared != NULL) {
        memcpy(bytes, shared, size);
    }
    return shared != NULL;
}

// ---- Kernels ----

// Returns how many of the launches fit one command buffer, or 0 on failure.
static int encode(Metal *metal, Object encoder, const Launch *launches, int count, Error *error) {
    const MetalApi *api = &metal->api;
    int done = 0;
    for (int spent = 0; done < count && spent < COMMANDS_BUDGET; done++) {
        const Launch *launch = &launches[done];
        Object pipeline = pipelines_find(metal->pipelines, launch, error);
        if (pipeline == NULL) {
            return 0;
        }
        if (done > 0) {
            SEND(api, encoder, barrier, METAL_BARRIER_BUFFERS);
        }
        MetalSize grid = {(size_t)launch->grid.x, (size_t)launch->grid.y, (size_t)launch->grid.z};
        MetalSize threads = {(size_t)launch->threads, 1, 1};
        SEND(api, encoder, set_pipeline, pipeline);
        SEND(api, encoder, set_bytes, &launch->arguments, sizeof launch->arguments, 0);
        SEND(api, encoder, dispatch, grid, threads);
        spent += launch->kernel == KERNEL_MATMUL_PROMPT ? PROMPT_MATMUL_COST : 1;
    }
    return done;
}

// Starts one command buffer. Returns as `encode` does.
static int submit(Metal *metal, const Launch *launches, int count, Error *error) {
    const MetalApi *api = &metal->api;
    if (metal->pending_count == MOST_PENDING) {
        retire_oldest(metal);
    }
    Object commands = SEND(api, metal->queue, commands);
    Object encoder = SEND(api, commands, encoder, METAL_DISPATCH_CONCURRENT);
    if (encoder == NULL) {
        return metal_fail(api, NULL, "start a command buffer", error);
    }
    if (metal->pending_count > 0) {
        SEND(api, encoder, await_fence, metal->fence);
    }
    int done = encode(metal, encoder, launches, count, error);
    SEND(api, encoder, update_fence, metal->fence);
    SEND(api, encoder, end_encoding);
    SEND(api, commands, commit);
    int place = (metal->first_pending + metal->pending_count++) % MOST_PENDING;
    metal->pending[place] = SEND(api, commands, retain);
    return done;
}

static bool launch_all(Driver *driver, const Launch *launches, int count, Error *error) {
    Metal *metal = (Metal *)driver;
    void *pool = metal->api.open_pool();
    metal_memory_use(metal->memory);
    for (int done = 1; count > 0 && done > 0; launches += done, count -= done) {
        done = submit(metal, launches, count, error);
    }
    metal->api.drain_pool(pool);
    return count == 0;
}

// ---- Opening ----

static void destroy(Driver *driver) {
    Metal *metal = (Metal *)driver;
    const MetalApi *api = &metal->api;
    retire_all(metal);
    void *pool = api->open_pool();
    pipelines_free(metal->pipelines);
    metal_memory_free(metal->memory);
    SEND(api, metal->fence, release);
    SEND(api, metal->queue, release);
    SEND(api, metal->device, release);
    api->drain_pool(pool);
    free(metal);
}

// There are no recordings: the GPU works while the launches are encoded.
static const DriverOps OPS = {
    .destroy = destroy,
    .allocate = allocate,
    .release = release,
    .free_memory = free_memory,
    .upload = upload,
    .download = download,
    .wait = wait_for_work,
    .launch = launch_all,
};

// The default device may be refused to a program without a window, and the list may be empty in a sandbox.
static Object first_device(const MetalApi *api) {
    // Without this, macOS is quick to end long launches for the screen's sake. It is read with the first
    // device.
    setenv("AGX_RELAX_CDM_CTXSTORE_TIMEOUT", "1", 0);
    Object devices = api->copy_devices();
    Object first = SEND(api, devices, count) > 0 ? SEND(api, devices, item, 0) : NULL;
    Object device = first != NULL ? SEND(api, first, retain) : api->create_default_device();
    SEND(api, devices, release);
    return device;
}

static bool describe(const MetalApi *api, Object device, GpuFacts *facts, Error *error) {
    Object process = SEND(api, api->find_class("NSProcessInfo"), process);
    snprintf(facts->name, sizeof facts->name, "%s", metal_text(api, SEND(api, device, name)));
    snprintf(facts->software, sizeof facts->software, "macOS %s",
             metal_text(api, SEND(api, process, system_version)));
    if (device == NULL) {
        return error_set(error, ERROR_UNSUPPORTED, "Metal offers no GPU to this process");
    }
    if (!SEND(api, device, is_of_family, METAL_FAMILY_APPLE_7)) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "Dunlin needs the GPU of an M1 or later, and this is the %s", facts->name);
    }
    if (!SEND(api, process, system_is_from, ((SystemVersion){OLDEST_MACOS, 0, 0}))) {
        return error_set(error, ERROR_UNSUPPORTED, "Dunlin's kernels need macOS %d or later, and this is %s",
                         OLDEST_MACOS, facts->software);
    }
    facts->memory = SEND(api, device, working_set);
    return true;
}

bool metal_probe(GpuFacts *facts, Error *error) {
    MetalApi api;
    if (!metal_api_load(&api, error)) {
        return false;
    }
    void *pool = api.open_pool();
    Object device = first_device(&api);
    bool is_usable = describe(&api, device, facts, error);
    SEND(&api, device, release);
    api.drain_pool(pool);
    return is_usable;
}

static bool start(Metal *metal, Error *error) {
    const MetalApi *api = &metal->api;
    GpuFacts facts;
    metal->device = first_device(api);
    if (!describe(api, metal->device, &facts, error)) {
        return false;
    }
    snprintf(metal->driver.name, sizeof metal->driver.name, "metal (%s)", facts.name);
    metal->queue = SEND(api, metal->device, new_queue);
    metal->fence = SEND(api, metal->device, new_fence);
    if (metal->queue == NULL || metal->fence == NULL) {
        return metal_fail(api, NULL, "open the GPU", error);
    }
    metal->memory = metal_memory_create(api, metal->device, metal->queue, error);
    metal->pipelines = metal->memory != NULL ? pipelines_create(api, metal->device, error) : NULL;
    return metal->pipelines != NULL;
}

Driver *metal_driver_open(Error *error) {
    Metal *metal = memory_allocate(1, sizeof *metal + DOCK_SIZE, error);
    if (metal == NULL || !metal_api_load(&metal->api, error)) {
        free(metal);
        return NULL;
    }
    metal->driver = (Driver){.ops = &OPS, .cores = CORES_SIMDGROUP, .dock = (uint8_t *)(metal + 1)};
    void *pool = metal->api.open_pool();
    bool has_started = start(metal, error);
    metal->api.drain_pool(pool);
    if (!has_started) {
        destroy(&metal->driver);
        return NULL;
    }
    return &metal->driver;
}
