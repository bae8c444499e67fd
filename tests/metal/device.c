// An M1 with 8 GiB.
#include "metal/double.h"

METHOD(name_of) {
    return make_string(has_fault("old-gpu", NULL) ? "Apple Paravirtual device" : "Apple M1");
}

METHOD(supports_family) {
    long family = va_arg(arguments, long);
    REQUIRE(family >= 1001 && family <= 1010, "%ld is no family of Apple's", family);
    return family <= (has_fault("old-gpu", NULL) ? 1005 : 1007);
}

METHOD(working_set_size) {
    return ((uintptr_t)8 << 30) / 3 * 2;
}

static const Class DEVICE_CLASS = {
    "MTLDevice", sizeof(Instance),
    METHODS({"name", name_of}, {"supportsFamily:", supports_family},
            {"recommendedMaxWorkingSetSize", working_set_size}, {"currentAllocatedSize", allocated_size},
            {"maxBufferLength", longest_buffer}, {"newCommandQueue", new_queue}, {"newFence", new_fence},
            {"newBufferWithLength:options:", new_buffer},
            {"newResidencySetWithDescriptor:error:", new_residency_set},
            {"newLibraryWithSource:options:error:", new_library},
            {"newComputePipelineStateWithFunction:error:", new_pipeline}),
    NULL};

Instance *copy_all_devices(void) {
    return make_array(has_fault("no-device", NULL) ? NULL : instance_create(&DEVICE_CLASS));
}

// As for a program without a window.
Instance *create_default_device(void) {
    return NULL;
}
