#include "backend/gpu/metal/api.h"

#include <dlfcn.h>
#include <string.h>

static bool find(void *library, const char *name, void *function, Error *error) {
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address != NULL || error_set(error, ERROR_UNSUPPORTED, "this system's Metal lacks %s", name);
}

#define PREPARE_MESSAGE(name, selector_text, ...)                                                            \
    memcpy(&api->name.send, &send, sizeof send);                                                             \
    api->name.selector = register_selector(selector_text);

bool metal_api_load(MetalApi *api, Error *error) {
    // Metal brings Foundation with it.
    void *runtime = dlopen("/usr/lib/libobjc.A.dylib", RTLD_LAZY | RTLD_LOCAL);
    void *metal = dlopen("/System/Library/Frameworks/Metal.framework/Metal", RTLD_LAZY | RTLD_LOCAL);
    if (runtime == NULL || metal == NULL) {
        return error_set(error, ERROR_NOT_FOUND, "this machine has no Metal, which comes with macOS");
    }
    void *send = NULL;
    Selector (*register_selector)(const char *name) = NULL;
    if (!find(runtime, "objc_msgSend", &send, error) ||
        !find(runtime, "sel_registerName", &register_selector, error) ||
        !find(runtime, "objc_getClass", &api->find_class, error) ||
        !find(runtime, "objc_autoreleasePoolPush", &api->open_pool, error) ||
        !find(runtime, "objc_autoreleasePoolPop", &api->drain_pool, error) ||
        !find(metal, "MTLCopyAllDevices", &api->copy_devices, error) ||
        !find(metal, "MTLCreateSystemDefaultDevice", &api->create_default_device, error)) {
        return false;
    }
    METAL_MESSAGES(PREPARE_MESSAGE)
    return true;
}

const char *metal_text(const MetalApi *api, Object string) {
    const char *text = SEND(api, string, text);
    return text != NULL ? text : "";
}

// A compiler's log may open with warnings, so its first error is what is quoted.
static const char *find_first_error(const char *log) {
    const char *start = strstr(log, "error:");
    while (start != NULL && start > log && start[-1] != '\n') {
        start--;
    }
    return start != NULL ? start : log;
}

void metal_write_error(const MetalApi *api, Object failure, const char *action, Error *error) {
    const char *reason = find_first_error(metal_text(api, SEND(api, failure, reason)));
    error_write(error, ERROR_SYSTEM, "Metal could not %s: %s", action,
                reason[0] != '\0' ? reason : "it gives no reason");
}
