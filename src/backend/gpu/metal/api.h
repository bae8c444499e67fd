// The part of Metal that Dunlin calls, through the Objective-C runtime. Both are loaded at run time, so the
// program is plain C, builds without Xcode and starts on any machine.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct ObjcObject *Object; // or a class
typedef struct ObjcSelector *Selector;

typedef struct MetalSize {
    size_t width;
    size_t height;
    size_t depth;
} MetalSize;

typedef struct SystemVersion {
    long major;
    long minor;
    long patch;
} SystemVersion;

enum {
    METAL_FAMILY_APPLE_7 = 1007, // the M1, and the first with simdgroup matrices
    METAL_LANGUAGE_3_2 = 3 << 16 | 2,
    METAL_MATH_SAFE = 0,
    METAL_FUNCTIONS_PRECISE = 1,
    METAL_TYPE_INT = 29,
    METAL_STORAGE_SHARED = 0,
    METAL_HAZARDS_UNTRACKED = 1 << 8,
    METAL_DISPATCH_CONCURRENT = 1,
    METAL_BARRIER_BUFFERS = 1,
    METAL_COMMANDS_COMPLETED = 4,
    METAL_COMMANDS_OUT_OF_MEMORY = 8,
};

// Our name, the selector, the result, and the parameters. The caller owns what comes from a selector that
// starts with "new". Any other object lives until its pool is drained.
#define RECEIVER Object, Selector
// clang-format off
#define METAL_MESSAGES(X)                                                                                             \
    X(create,            "new",                                          Object,       RECEIVER)                      \
    X(retain,            "retain",                                       Object,       RECEIVER)                      \
    X(release,           "release",                                      void,         RECEIVER)                      \
    X(string_from,       "stringWithUTF8String:",                        Object,       RECEIVER, const char *)        \
    X(text,              "UTF8String",                                   const char *, RECEIVER)                      \
    X(count,             "count",                                        size_t,       RECEIVER)                      \
    X(item,              "objectAtIndex:",                               Object,       RECEIVER, size_t)              \
    X(code,              "code",                                         long,         RECEIVER)                      \
    X(reason,            "localizedDescription",                         Object,       RECEIVER)                      \
    X(process,           "processInfo",                                  Object,       RECEIVER)                      \
    X(system_version,    "operatingSystemVersionString",                 Object,       RECEIVER)                      \
    X(system_is_from,    "isOperatingSystemAtLeastVersion:",             bool,         RECEIVER, SystemVersion)       \
    /* a device */                                                                                                    \
    X(name,              "name",                                         Object,       RECEIVER)                      \
    X(is_of_family,      "supportsFamily:",                              bool,         RECEIVER, long)                \
    X(working_set,       "recommendedMaxWorkingSetSize",                 uint64_t,     RECEIVER)                      \
    X(allocated,         "currentAllocatedSize",                         size_t,       RECEIVER)                      \
    X(longest_buffer,    "maxBufferLength",                              size_t,       RECEIVER)                      \
    X(new_queue,         "newCommandQueue",                              Object,       RECEIVER)                      \
    X(new_fence,         "newFence",                                     Object,       RECEIVER)                      \
    X(new_buffer,        "newBufferWithLength:options:",                 Object,       RECEIVER, size_t, size_t)      \
    X(new_residency,     "newResidencySetWithDescriptor:error:",         Object,       RECEIVER, Object, Object *)    \
    X(new_library,       "newLibraryWithSource:options:error:",          Object,       RECEIVER, Object, Object,      \
                                                                                       Object *)                      \
    X(new_pipeline,      "newComputePipelineStateWithFunction:error:",   Object,       RECEIVER, Object, Object *)    \
    /* compiling */                                                                                                   \
    X(set_language,      "setLanguageVersion:",                          void,         RECEIVER, size_t)              \
    X(set_math,          "setMathMode:",                                 void,         RECEIVER, long)                \
    X(set_functions,     "setMathFloatingPointFunctions:",               void,         RECEIVER, long)                \
    X(set_constant,      "setConstantValue:type:atIndex:",               void,         RECEIVER, const void *,        \
                                                                                       size_t, size_t)                \
    X(new_function,      "newFunctionWithName:constantValues:error:",    Object,       RECEIVER, Object, Object,      \
                                                                                       Object *)                      \
    X(most_threads,      "maxTotalThreadsPerThreadgroup",                size_t,       RECEIVER)                      \
    X(lane_count,        "threadExecutionWidth",                         size_t,       RECEIVER)                      \
    /* memory */                                                                                                      \
    X(contents,          "contents",                                     void *,       RECEIVER)                      \
    X(address,           "gpuAddress",                                   uint64_t,     RECEIVER)                      \
    X(add_buffer,        "addAllocation:",                               void,         RECEIVER, Object)              \
    X(remove_buffer,     "removeAllocation:",                            void,         RECEIVER, Object)              \
    X(request_residency, "requestResidency",                             void,         RECEIVER)                      \
    X(end_residency,     "endResidency",                                 void,         RECEIVER)                      \
    X(add_residency,     "addResidencySet:",                             void,         RECEIVER, Object)              \
    X(remove_residency,  "removeResidencySet:",                          void,         RECEIVER, Object)              \
    /* commands */                                                                                                    \
    X(commands,          "commandBuffer",                                Object,       RECEIVER)                      \
    X(encoder,           "computeCommandEncoderWithDispatchType:",       Object,       RECEIVER, size_t)              \
    X(commit,            "commit",                                       void,         RECEIVER)                      \
    X(wait,              "waitUntilCompleted",                           void,         RECEIVER)                      \
    X(status,            "status",                                       size_t,       RECEIVER)                      \
    X(failure,           "error",                                        Object,       RECEIVER)                      \
    X(set_pipeline,      "setComputePipelineState:",                     void,         RECEIVER, Object)              \
    X(set_bytes,         "setBytes:length:atIndex:",                     void,         RECEIVER, const void *,        \
                                                                                       size_t, size_t)                \
    X(dispatch,          "dispatchThreadgroups:threadsPerThreadgroup:",  void,         RECEIVER, MetalSize,           \
                                                                                       MetalSize)                     \
    X(barrier,           "memoryBarrierWithScope:",                      void,         RECEIVER, size_t)              \
    X(await_fence,       "waitForFence:",                                void,         RECEIVER, Object)              \
    X(update_fence,      "updateFence:",                                 void,         RECEIVER, Object)              \
    X(end_encoding,      "endEncoding",                                  void,         RECEIVER)
// clang-format on

// objc_msgSend is not variadic on Arm: each message must call it through that message's own type.
#define METAL_MESSAGE_MEMBER(name, selector_text, Result, ...)                                               \
    struct {                                                                                                 \
        Result (*send)(__VA_ARGS__);                                                                         \
        Selector selector;                                                                                   \
    }(name);

typedef struct MetalApi {
    Object (*find_class)(const char *name);
    void *(*open_pool)(void); // every message is sent inside a pool
    void (*drain_pool)(void *pool);
    Object (*copy_devices)(void);
    Object (*create_default_device)(void);
    METAL_MESSAGES(METAL_MESSAGE_MEMBER)
} MetalApi;

// A message to NULL does nothing, and gives zero.
#define SEND(api, receiver, message, ...)                                                                    \
    (api)->message.send(receiver, (api)->message.selector, ##__VA_ARGS__)

// Loads the libraries, for the rest of the process. ERROR_NOT_FOUND means that this is no Mac.
bool metal_api_load(MetalApi *api, Error *error);

// An NSString's text, which lives as long as the pool. Never NULL.
const char *metal_text(const MetalApi *api, Object string);

// Writes "Metal could not <action>: <the reason>", from an NSError or NULL.
void metal_write_error(const MetalApi *api, Object failure, const char *action, Error *error);
#define metal_fail(...) (metal_write_error(__VA_ARGS__), error_failed())
