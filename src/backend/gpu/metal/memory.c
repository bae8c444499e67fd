#include "backend/gpu/metal/memory.h"

#include <stdlib.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/thread.h"

enum {
    // The system unwires idle buffers, and wiring a model again delays the next reply. So the request for
    // residency is repeated, for as long as a user is likely to come back.
    REQUEST_NANOSECONDS = 250 * 1000 * 1000,
    REQUESTS_AFTER_USE = 4 * 180,
};

typedef struct SharedBuffer {
    DeviceAddress address;
    size_t size;
    uint8_t *bytes;
    Object object;
} SharedBuffer;

struct MetalMemory {
    const MetalApi *api;
    Object device;
    Object queue;
    Buffer buffers; // of SharedBuffer, by address
    pthread_t keeper;

    pthread_mutex_t lock; // over the rest
    pthread_cond_t change;
    Object residency;
    bool has_additions; // that are not yet committed
    int requests_left;
    bool is_ending;
};

static void *keep_resident(void *context) {
    MetalMemory *memory = context;
    pthread_mutex_lock(&memory->lock);
    while (!memory->is_ending) {
        if (memory->requests_left == 0) {
            pthread_cond_wait(&memory->change, &memory->lock);
            continue;
        }
        memory->requests_left--;
        void *pool = memory->api->open_pool();
        SEND(memory->api, memory->residency, request_residency);
        memory->api->drain_pool(pool);
        int64_t next = clock_wall_nanoseconds() + REQUEST_NANOSECONDS;
        struct timespec until = {next / 1000000000, next % 1000000000};
        pthread_cond_timedwait(&memory->change, &memory->lock, &until);
    }
    pthread_mutex_unlock(&memory->lock);
    return NULL;
}

static void discard(MetalMemory *memory) {
    SEND(memory->api, memory->residency, release);
    pthread_cond_destroy(&memory->change);
    pthread_mutex_destroy(&memory->lock);
    buffer_free(&memory->buffers);
    free(memory);
}

MetalMemory *metal_memory_create(const MetalApi *api, Object device, Object queue, Error *error) {
    MetalMemory *memory = memory_allocate(1, sizeof *memory, error);
    if (memory == NULL) {
        return NULL;
    }
    *memory = (MetalMemory){.api = api, .device = device, .queue = queue};
    pthread_mutex_init(&memory->lock, NULL);
    pthread_cond_init(&memory->change, NULL);
    Object failure = NULL;
    Object descriptor = SEND(api, api->find_class("MTLResidencySetDescriptor"), create);
    memory->residency = SEND(api, device, new_residency, descriptor, &failure);
    SEND(api, descriptor, release);
    if (memory->residency == NULL) {
        metal_write_error(api, failure, "make a residency set", error);
    }
    if (memory->residency == NULL || !thread_start(&memory->keeper, keep_resident, memory, error)) {
        discard(memory);
        return NULL;
    }
    SEND(api, queue, add_residency, memory->residency);
    return memory;
}

void metal_memory_free(MetalMemory *memory) {
    if (memory == NULL) {
        return;
    }
    pthread_mutex_lock(&memory->lock);
    memory->is_ending = true;
    pthread_cond_signal(&memory->change);
    pthread_mutex_unlock(&memory->lock);
    pthread_join(memory->keeper, NULL);
    SEND(memory->api, memory->residency, end_residency);
    SEND(memory->api, memory->queue, remove_residency, memory->residency);
    discard(memory);
}

static SharedBuffer *list_of(const MetalMemory *memory) {
    return (SharedBuffer *)memory->buffers.data;
}

static size_t count_of(const MetalMemory *memory) {
    return memory->buffers.length / sizeof(SharedBuffer);
}

// How many buffers start at or before the address.
static size_t count_up_to(const MetalMemory *memory, DeviceAddress address) {
    size_t low = 0;
    size_t high = count_of(memory);
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (list_of(memory)[middle].address <= address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

DeviceAddress metal_memory_allocate(MetalMemory *memory, size_t size, Error *error) {
    const MetalApi *api = memory->api;
    size_t length = round_up_size(size, 256);
    size_t longest = SEND(api, memory->device, longest_buffer);
    if (length > longest) {
        return error_set(error, ERROR_MEMORY, "a buffer of %zu MiB is needed, and Metal allows %zu MiB",
                         length >> 20, longest >> 20);
    }
    Object object =
        SEND(api, memory->device, new_buffer, length, METAL_STORAGE_SHARED | METAL_HAZARDS_UNTRACKED);
    SharedBuffer buffer = {SEND(api, object, address), size, SEND(api, object, contents), object};
    size_t place = count_up_to(memory, buffer.address);
    size_t later = count_of(memory) - place;
    if (buffer.bytes == NULL || buffer_extend(&memory->buffers, sizeof buffer) == NULL) {
        SEND(api, object, release);
        return error_set(error, ERROR_MEMORY, "Metal has no memory for a buffer of %zu MiB", length >> 20);
    }
    memmove(list_of(memory) + place + 1, list_of(memory) + place, later * sizeof buffer);
    list_of(memory)[place] = buffer;

    pthread_mutex_lock(&memory->lock);
    SEND(api, memory->residency, add_buffer, object);
    memory->has_additions = true;
    pthread_mutex_unlock(&memory->lock);
    return buffer.address;
}

void metal_memory_release(MetalMemory *memory, DeviceAddress address) {
    size_t next = count_up_to(memory, address);
    SharedBuffer *buffer = list_of(memory) + next - 1;
    pthread_mutex_lock(&memory->lock);
    SEND(memory->api, memory->residency, remove_buffer, buffer->object);
    SEND(memory->api, memory->residency, commit);
    pthread_mutex_unlock(&memory->lock);
    SEND(memory->api, buffer->object, release);
    memmove(buffer, buffer + 1, (count_of(memory) - next) * sizeof *buffer);
    buffer_truncate(&memory->buffers, memory->buffers.length - sizeof *buffer);
}

uint8_t *metal_memory_find(const MetalMemory *memory, DeviceAddress address, size_t size, Error *error) {
    size_t next = count_up_to(memory, address);
    const SharedBuffer *buffer = next > 0 ? list_of(memory) + next - 1 : NULL;
    if (buffer == NULL || address - buffer->address + size > buffer->size) {
        error_write(error, ERROR_SYSTEM, "a copy reaches outside the GPU's buffers");
        return NULL;
    }
    return buffer->bytes + (address - buffer->address);
}

void metal_memory_use(MetalMemory *memory) {
    pthread_mutex_lock(&memory->lock);
    if (memory->has_additions) {
        SEND(memory->api, memory->residency, commit);
        memory->has_additions = false;
    }
    if (memory->requests_left == 0) {
        pthread_cond_signal(&memory->change);
    }
    memory->requests_left = REQUESTS_AFTER_USE;
    pthread_mutex_unlock(&memory->lock);
}
