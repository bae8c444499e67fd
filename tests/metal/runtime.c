// Messages, references and pools. The linker sends the program's dlopen and dlsym here.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "metal/double.h"

enum {
    POOL_CAPACITY = 4096,
    MOST_POOLS = 8,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // over every object
static long living_count;

static _Thread_local struct {
    Instance *objects[POOL_CAPACITY];
    int count;
    int starts[MOST_POOLS];
    int depth;
} pools;

void violation(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)fputs("Metal double: ", stderr);
    (void)vfprintf(stderr, format, arguments);
    (void)fputc('\n', stderr);
    va_end(arguments);
    _Exit(EXIT_FAILURE);
}

bool has_fault(const char *name, const char *detail) {
    const char *fault = getenv("METAL_FAULT");
    char wanted[128];
    (void)snprintf(wanted, sizeof wanted, "%s%s%s", name, detail != NULL ? " " : "",
                   detail != NULL ? detail : "");
    return fault != NULL && strcmp(fault, wanted) == 0;
}

// ---- References. The sanitizer sees a message to an object that is gone. ----

__attribute__((destructor)) static void check_for_leaks(void) {
    REQUIRE(living_count == 0, "%ld objects were never released", living_count);
}

void *instance_create(const Class *class) {
    Instance *instance = calloc(1, class->size);
    REQUIRE(instance != NULL, "out of memory");
    *instance = (Instance){class, 1};
    living_count++;
    return instance;
}

void *instance_retain(void *instance) {
    ((Instance *)instance)->references++;
    return instance;
}

void instance_release(void *instance) {
    Instance *self = instance;
    if (self == NULL || --self->references > 0) {
        return;
    }
    if (self->class->finish != NULL) {
        self->class->finish(self);
    }
    living_count--;
    free(self);
}

uintptr_t instance_autorelease(void *instance) {
    REQUIRE(pools.count < POOL_CAPACITY, "a pool is never drained");
    pools.objects[pools.count++] = instance;
    return (uintptr_t)instance;
}

static void *push_pool(void) {
    REQUIRE(pools.depth < MOST_POOLS, "pools are opened and never drained");
    pools.starts[pools.depth] = pools.count;
    return &pools.starts[pools.depth++];
}

static void pop_pool(void *pool) {
    REQUIRE(pools.depth > 0 && pool == &pools.starts[pools.depth - 1], "a pool is drained out of turn");
    pools.depth--;
    pthread_mutex_lock(&lock);
    while (pools.count > pools.starts[pools.depth]) {
        instance_release(pools.objects[--pools.count]);
    }
    pthread_mutex_unlock(&lock);
}

// ---- Messages ----

void *next_instance(va_list arguments, const Class *class) {
    Instance *instance = va_arg(arguments, Instance *);
    REQUIRE(instance != NULL && instance->class == class && instance->references > 0,
            "an argument is not a %s", class->name);
    return instance;
}

uintptr_t create_instance(Instance *class, va_list arguments) {
    (void)arguments;
    return (uintptr_t)instance_create(class->class);
}

static uintptr_t deliver(Instance *self, const char *selector, va_list arguments) {
    bool is_class = self->references < 0;
    if (!is_class && strcmp(selector, "retain") == 0) {
        return (uintptr_t)instance_retain(self);
    }
    if (!is_class && strcmp(selector, "release") == 0) {
        instance_release(self);
        return 0;
    }
    for (const Method *method = self->class->methods; method != NULL && method->selector != NULL; method++) {
        if ((method->selector[0] == '+') == is_class && strcmp(method->selector + is_class, selector) == 0) {
            return method->run(self, arguments);
        }
    }
    violation("%s does not know the selector %s", self->class->name, selector);
}

// On Linux, a variadic function finds its arguments where any other would.
static uintptr_t send_message(Instance *self, const char *selector, ...) {
    if (self == NULL) {
        return 0;
    }
    REQUIRE(pools.depth > 0, "%s is sent outside any pool", selector);
    va_list arguments;
    va_start(arguments, selector);
    pthread_mutex_lock(&lock);
    uintptr_t result = deliver(self, selector, arguments);
    pthread_mutex_unlock(&lock);
    va_end(arguments);
    return result;
}

static const char *register_selector(const char *name) {
    return name;
}

static Instance *find_class(const char *name) {
    static Instance classes[] = {
        {&STRING_CLASS, -1},
        {&PROCESS_CLASS, -1},
        {&OPTIONS_CLASS, -1},
        {&CONSTANTS_CLASS, -1},
        {&RESIDENCY_DESCRIPTOR_CLASS, -1},
    };
    for (size_t index = 0; index < COUNT_OF(classes); index++) {
        if (strcmp(classes[index].class->name, name) == 0) {
            return &classes[index];
        }
    }
    violation("there is no class %s", name);
}

// ---- The libraries ----

static char RUNTIME[] = "/usr/lib/libobjc.A.dylib";
static char METAL[] = "/System/Library/Frameworks/Metal.framework/Metal";

static const struct {
    const char *library;
    const char *name;
    void *address;
} SYMBOLS[] = {
    {RUNTIME, "objc_msgSend", send_message},
    {RUNTIME, "sel_registerName", register_selector},
    {RUNTIME, "objc_getClass", find_class},
    {RUNTIME, "objc_autoreleasePoolPush", push_pool},
    {RUNTIME, "objc_autoreleasePoolPop", pop_pool},
    {METAL, "MTLCopyAllDevices", copy_all_devices},
    {METAL, "MTLCreateSystemDefaultDevice", create_default_device},
};

// NOLINTBEGIN(bugprone-reserved-identifier)
void *__wrap_dlopen(const char *path, int mode);
void *__wrap_dlsym(void *library, const char *name);

// Like a Mac, this machine has no other vendor's library.
void *__wrap_dlopen(const char *path, int mode) {
    (void)mode;
    return strcmp(path, RUNTIME) == 0 ? RUNTIME : strcmp(path, METAL) == 0 ? METAL : NULL;
}

void *__wrap_dlsym(void *library, const char *name) {
    for (size_t index = 0; index < COUNT_OF(SYMBOLS); index++) {
        if (SYMBOLS[index].library == library && strcmp(SYMBOLS[index].name, name) == 0) {
            return SYMBOLS[index].address;
        }
    }
    return NULL;
}

// A fiber's frames stay on its own stack.
const char *__asan_default_options(void);
const char *__asan_default_options(void) {
    return "detect_stack_use_after_return=0";
}
// NOLINTEND(bugprone-reserved-identifier)
