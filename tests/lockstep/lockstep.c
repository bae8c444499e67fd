#include "lockstep/lockstep.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "lockstep/kernels.h"

enum {
    ALIGNMENT = 256,
    CORE_COUNT = 2, // so that small tests meet both large and small threadgroups
};

// It lies before an allocation. A page that cannot be touched lies after, so that an overrun faults.
typedef struct Mapping {
    void *start;
    size_t size;
} Mapping;

struct Recording {
    int count;
    Launch launches[];
};

static void *host_pointer(DeviceAddress address) {
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

static void destroy(Driver *driver) {
    free(driver);
}

static DeviceAddress allocate(Driver *driver, size_t size, Error *error) {
    (void)driver;
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t usable = round_up_size(size + 2 * (size_t)ALIGNMENT, page);
    uint8_t *start = mmap(NULL, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
        return error_out_of_memory(error);
    }
    mprotect(start + usable, page, PROT_NONE);
    uint8_t *bytes = start + usable - round_up_size(size, ALIGNMENT);
    ((Mapping *)bytes)[-1] = (Mapping){start, usable + page};
    return (uintptr_t)bytes;
}

static void release(Driver *driver, DeviceAddress address) {
    (void)driver;
    Mapping mapping = ((Mapping *)host_pointer(address))[-1];
    munmap(mapping.start, mapping.size);
}

static size_t free_memory(Driver *driver) {
    (void)driver;
    return (size_t)1 << 30;
}

static bool wait_for_work(Driver *driver, Error *error) {
    (void)driver;
    (void)error;
    return true;
}

static bool upload(Driver *driver, DeviceAddress target, const void *bytes, size_t size, Error *error) {
    memcpy(host_pointer(target), bytes, size);
    return wait_for_work(driver, error);
}

static bool download(Driver *driver, void *bytes, DeviceAddress source, size_t size, Error *error) {
    memcpy(bytes, host_pointer(source), size);
    return wait_for_work(driver, error);
}

static bool launch_all(Driver *driver, const Launch *launches, int count, Error *error) {
    (void)driver;
    for (const Launch *launch = launches; launch < launches + count; launch++) {
        const char *failure = lockstep_run(launch);
        if (failure != NULL) {
            return error_set(error, ERROR_SYSTEM, "kernel %d: %s", (int)launch->kernel, failure);
        }
    }
    return true;
}

static Recording *record(Driver *driver, const Launch *launches, int count, Error *error) {
    (void)driver;
    size_t size = (size_t)count * sizeof *launches;
    Recording *recording = memory_allocate(1, sizeof *recording + size, error);
    if (recording != NULL) {
        recording->count = count;
        memcpy(recording->launches, launches, size);
    }
    return recording;
}

static bool replay(Driver *driver, const Recording *recording, Error *error) {
    return launch_all(driver, recording->launches, recording->count, error);
}

static void forget(Driver *driver, Recording *recording) {
    (void)driver;
    free(recording);
}

static const DriverOps OPS = {
    .destroy = destroy,
    .allocate = allocate,
    .release = release,
    .free_memory = free_memory,
    .upload = upload,
    .download = download,
    .wait = wait_for_work,
    .launch = launch_all,
    .record = record,
    .replay = replay,
    .forget = forget,
};

Driver *lockstep_driver_open(Error *error) {
    Driver *driver = memory_allocate(1, sizeof *driver + DOCK_SIZE, error);
    if (driver != NULL) {
        *driver = (Driver){
            .ops = &OPS, .name = "lockstep", .core_count = CORE_COUNT, .dock = (uint8_t *)(driver + 1)};
    }
    return driver;
}
