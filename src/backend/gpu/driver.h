// What the GPU back end needs of a device. Work runs in the order in which it was asked for.
// One thread at a time may use a driver, and it need not always be the same one.
#pragma once

#include "backend/gpu/launch.h"
#include "base/error.h"

typedef struct Driver Driver;
typedef struct Recording Recording; // launches that can be repeated at the cost of one

enum {
    DOCK_SIZE = 4 << 20
};

typedef struct DriverOps {
    // The caller has released all memory and forgotten all recordings.
    void (*destroy)(Driver *driver);

    // Zeroed memory, aligned to 256 bytes, or 0.
    DeviceAddress (*allocate)(Driver *driver, size_t size, Error *error);
    void (*release)(Driver *driver, DeviceAddress address);
    size_t (*free_memory)(Driver *driver);

    // `bytes` may be reused as soon as this returns, unless they lie in the dock: then only after a wait.
    bool (*upload)(Driver *driver, DeviceAddress target, const void *bytes, size_t size, Error *error);
    // Waits for all work so far.
    bool (*download)(Driver *driver, void *bytes, DeviceAddress source, size_t size, Error *error);
    bool (*wait)(Driver *driver, Error *error);

    bool (*launch)(Driver *driver, const Launch *launches, int count, Error *error);
    // Runs nothing. The caller owns the result, and the launches are only borrowed.
    Recording *(*record)(Driver *driver, const Launch *launches, int count, Error *error);
    bool (*replay)(Driver *driver, const Recording *recording, Error *error);
    void (*forget)(Driver *driver, Recording *recording);
} DriverOps;

// A driver extends this by placing it first in a struct of its own.
struct Driver {
    const DriverOps *ops;
    char name[96]; // becomes the back end's
    int core_count;
    uint8_t *dock; // DOCK_SIZE bytes of the host's memory, which the device reads and writes directly
};
