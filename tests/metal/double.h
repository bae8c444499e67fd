// A strict double of the Objective-C runtime and of Metal, which a test program's dlopen finds in place of
// Apple's libraries. It is written from Apple's headers and shares no name or number with the driver.
// Whatever Metal forbids or leaves undefined ends the program, with a line that starts "Metal double:".
//
// The variable METAL_FAULT makes it misbehave in one way:
//
//   no-device, old-gpu, old-system   what the machine is like
//   new-system                       the same machine after an update
//   compile                          the source does not compile
//   timeout                          every command buffer is ended by the watchdog
//   pipeline KERNEL                  that kernel does not compile
//   threads KERNEL                   it is given only 64 threads
//   skip KERNEL                      it does nothing
//   crash KERNEL                     it kills the process
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct Instance Instance;

// The result is a number or a pointer. The arguments are read as the types that Apple declares.
typedef uintptr_t Implementation(Instance *self, va_list arguments);

typedef struct Method {
    const char *selector; // a class's own method starts with "+"
    Implementation *run;
} Method;

#define PUBLIC_METHOD(name)                                                                                  \
    uintptr_t name(__attribute__((unused)) Instance *self, __attribute__((unused)) va_list arguments)
#define METHOD(name) static PUBLIC_METHOD(name)
#define METHODS(...)                                                                                         \
    (const Method[]) {                                                                                       \
        __VA_ARGS__, {                                                                                       \
            0                                                                                                \
        }                                                                                                    \
    }

typedef struct Class {
    const char *name;
    size_t size;
    const Method *methods; // ends with a zeroed entry
    void (*finish)(Instance *self);
} Class;

// Every object starts with this.
struct Instance {
    const Class *class;
    int references; // -1: it stands for its class
};

// ---- runtime.c ----

_Noreturn void violation(const char *format, ...) PRINTF_LIKE(1);
#define REQUIRE(condition, ...) ((condition) ? (void)0 : violation(__VA_ARGS__))

// `detail` may be NULL.
bool has_fault(const char *name, const char *detail);

// Zeroed, with one reference.
void *instance_create(const Class *class);
void *instance_retain(void *instance);
void instance_release(void *instance); // takes NULL
uintptr_t instance_autorelease(void *instance);

// The next argument, which must be a living object of the class.
void *next_instance(va_list arguments, const Class *class);

// The method "+new".
uintptr_t create_instance(Instance *class, va_list arguments);

// ---- foundation.c ----

extern const Class STRING_CLASS;
extern const Class PROCESS_CLASS;

const char *next_text(va_list arguments);

// These two are autoreleased.
uintptr_t make_string(const char *text);
uintptr_t make_error(long code, const char *description);

// Sets the next argument, an NSError **. Returns nil.
uintptr_t fail_with(va_list arguments, const char *description);

// Of no item or one. It takes the item, and the caller owns the result.
Instance *make_array(Instance *item);

// ---- memory.c, library.c and commands.c ----

extern const Class RESIDENCY_CLASS;
extern const Class RESIDENCY_DESCRIPTOR_CLASS;
extern const Class OPTIONS_CLASS;
extern const Class CONSTANTS_CLASS;
extern const Class PIPELINE_CLASS;

// A device's methods.
Implementation new_buffer, allocated_size, longest_buffer, new_residency_set, new_library, new_pipeline,
    new_queue, new_fence;

// The GPU can touch only the buffers that were in a set at its last commit, and only if a queue has that set.
void residency_attach(Instance *set, bool is_attached);

// While the GPU has work, the processor can touch no buffer.
void memory_set_busy(bool is_busy);

struct Dispatch;
// Fills in the kernel and its constants. Returns the most threads that it may have.
size_t pipeline_describe(const Instance *pipeline, struct Dispatch *dispatch);

// ---- device.c ----

// The caller owns the results.
Instance *copy_all_devices(void);
Instance *create_default_device(void);
