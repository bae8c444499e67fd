// Queues, command buffers and encoders. Work is done at the last moment, when it is waited for. Every launch
// is taken to depend on the one before, so any two that Metal would be free to overlap are a violation.
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "metal/double.h"
#include "metal/kernels.h"

enum {
    QUEUE_CAPACITY = 64,
    MOST_DISPATCHES = 128, // more would tempt the watchdog
    MOST_BYTES = 4096,
    STATUS_NEW = 0,
    STATUS_COMMITTED = 2,
    STATUS_COMPLETED = 4,
    STATUS_ERROR = 5,
};

typedef struct Commands Commands;

typedef struct Queue {
    Instance instance;
    Instance *residency;
    Commands *committed[QUEUE_CAPACITY]; // oldest first
    int committed_count;
} Queue;

struct Commands {
    Instance instance;
    Queue *queue;
    unsigned long status;
    bool has_encoder;
    bool is_encoding;
    Instance *awaited; // fences
    Instance *updated;
    Dispatch dispatches[MOST_DISPATCHES];
    int dispatch_count;
};

typedef struct Encoder {
    Instance instance;
    Commands *commands;
    bool is_serial;
    bool needs_barrier;
    Instance *pipeline;
    uint8_t bytes[MOST_BYTES];
    size_t length;
} Encoder;

static const Class FENCE_CLASS = {"MTLFence", sizeof(Instance), NULL, NULL};

PUBLIC_METHOD(new_fence) {
    return (uintptr_t)instance_create(&FENCE_CLASS);
}

// ---- Encoders ----

static Encoder *open_encoder(Instance *self) {
    REQUIRE(((Encoder *)self)->commands->is_encoding, "an encoder is used after its end");
    return (Encoder *)self;
}

METHOD(set_pipeline) {
    open_encoder(self)->pipeline = next_instance(arguments, &PIPELINE_CLASS);
    return 0;
}

METHOD(set_bytes) {
    Encoder *encoder = open_encoder(self);
    const void *bytes = va_arg(arguments, const void *);
    encoder->length = va_arg(arguments, unsigned long);
    REQUIRE(encoder->length <= MOST_BYTES && va_arg(arguments, unsigned long) == 0,
            "bytes are too many, or not for buffer 0");
    memcpy(encoder->bytes, bytes, encoder->length);
    return 0;
}

METHOD(dispatch_groups) {
    typedef struct {
        unsigned long along[3];
    } Size;
    Encoder *encoder = open_encoder(self);
    Commands *commands = encoder->commands;
    Size grid = va_arg(arguments, Size);
    Size threads = va_arg(arguments, Size);
    REQUIRE(encoder->pipeline != NULL, "a dispatch has no pipeline");
    REQUIRE(!encoder->needs_barrier, "two dispatches have no barrier between them");
    REQUIRE(commands->updated == NULL, "a dispatch comes after the fence that should cover it");
    REQUIRE(commands->dispatch_count < MOST_DISPATCHES, "a command buffer is too long");
    Dispatch *dispatch = &commands->dispatches[commands->dispatch_count++];
    size_t most_threads = pipeline_describe(encoder->pipeline, dispatch);
    size_t size = dispatch->function->arguments_size;
    dispatch->threads = threads.along[0];
    REQUIRE(dispatch->threads > 0 && dispatch->threads <= most_threads && dispatch->threads % 32 == 0 &&
                threads.along[1] == 1 && threads.along[2] == 1,
            "%s cannot run with %zu threads", dispatch->function->name, dispatch->threads);
    for (int axis = 0; axis < 3; axis++) {
        REQUIRE(grid.along[axis] > 0 && grid.along[axis] <= UINT32_MAX, "a grid is empty or too large");
        dispatch->grid[axis] = grid.along[axis];
    }
    REQUIRE(encoder->length >= size, "%s lacks its arguments", dispatch->function->name);
    dispatch->arguments = malloc(size);
    REQUIRE(dispatch->arguments != NULL, "out of memory");
    memcpy(dispatch->arguments, encoder->bytes, size);
    encoder->needs_barrier = !encoder->is_serial;
    return 0;
}

METHOD(memory_barrier) {
    REQUIRE(va_arg(arguments, unsigned long) == 1, "a barrier is not for buffers");
    open_encoder(self)->needs_barrier = false;
    return 0;
}

METHOD(wait_for_fence) {
    Commands *commands = open_encoder(self)->commands;
    REQUIRE(commands->dispatch_count == 0 && commands->updated == NULL, "a fence is awaited too late");
    commands->awaited = next_instance(arguments, &FENCE_CLASS);
    return 0;
}

METHOD(update_fence) {
    open_encoder(self)->commands->updated = next_instance(arguments, &FENCE_CLASS);
    return 0;
}

METHOD(end_encoding) {
    open_encoder(self)->commands->is_encoding = false;
    return 0;
}

static void finish_encoder(Instance *self) {
    Commands *commands = ((Encoder *)self)->commands;
    REQUIRE(!commands->is_encoding, "an encoder is released before its end");
    instance_release(commands);
}

static const Class ENCODER_CLASS = {
    "MTLComputeCommandEncoder", sizeof(Encoder),
    METHODS({"setComputePipelineState:", set_pipeline}, {"setBytes:length:atIndex:", set_bytes},
            {"dispatchThreadgroups:threadsPerThreadgroup:", dispatch_groups},
            {"memoryBarrierWithScope:", memory_barrier}, {"waitForFence:", wait_for_fence},
            {"updateFence:", update_fence}, {"endEncoding", end_encoding}),
    finish_encoder};

// ---- Command buffers ----

METHOD(make_encoder) {
    Commands *commands = (Commands *)self;
    unsigned long type = va_arg(arguments, unsigned long);
    REQUIRE(type <= 1, "%lu is no type of dispatch", type);
    REQUIRE(!commands->has_encoder && commands->status == STATUS_NEW,
            "a command buffer gets a second encoder");
    commands->has_encoder = true;
    commands->is_encoding = true;
    Encoder *encoder = instance_create(&ENCODER_CLASS);
    encoder->commands = instance_retain(commands);
    encoder->is_serial = type == 0;
    return instance_autorelease(encoder);
}

METHOD(commit_commands) {
    Commands *commands = (Commands *)self;
    Queue *queue = commands->queue;
    REQUIRE(commands->status == STATUS_NEW && !commands->is_encoding,
            "a command buffer is committed twice, or with an open encoder");
    if (queue->committed_count == 0) {
        memory_set_busy(true);
    } else {
        REQUIRE(commands->awaited != NULL &&
                    commands->awaited == queue->committed[queue->committed_count - 1]->updated,
                "two command buffers have no fence between them");
    }
    commands->status = STATUS_COMMITTED;
    queue->committed[queue->committed_count++] = instance_retain(commands);
    return 0;
}

static void run_dispatch(const Dispatch *dispatch) {
    const char *name = dispatch->function->name;
    if (has_fault("crash", name)) {
        (void)raise(SIGKILL);
    }
    const char *failure = has_fault("skip", name) ? NULL : kernel_run(dispatch);
    REQUIRE(failure == NULL, "in %s, %s", name, failure);
}

static void run_oldest(Queue *queue) {
    Commands *commands = queue->committed[0];
    commands->status = has_fault("timeout", NULL) ? STATUS_ERROR : STATUS_COMPLETED;
    for (int index = 0; index < commands->dispatch_count && commands->status == STATUS_COMPLETED; index++) {
        run_dispatch(&commands->dispatches[index]);
    }
    queue->committed_count--;
    for (int index = 0; index < queue->committed_count; index++) {
        queue->committed[index] = queue->committed[index + 1];
    }
    if (queue->committed_count == 0) {
        memory_set_busy(false);
    }
    instance_release(commands);
}

METHOD(wait_until_completed) {
    Commands *commands = instance_retain(self);
    REQUIRE(commands->status != STATUS_NEW, "a command buffer is waited for, and was never committed");
    while (commands->status == STATUS_COMMITTED) {
        run_oldest(commands->queue);
    }
    instance_release(commands);
    return 0;
}

METHOD(status_of) {
    return ((Commands *)self)->status;
}

METHOD(error_of) {
    return ((Commands *)self)->status == STATUS_ERROR ? make_error(2, "Caused GPU Timeout Error") : 0;
}

static void finish_commands(Instance *self) {
    Commands *commands = (Commands *)self;
    for (int index = 0; index < commands->dispatch_count; index++) {
        free(commands->dispatches[index].arguments);
    }
    instance_release(commands->queue);
}

static const Class COMMANDS_CLASS = {
    "MTLCommandBuffer", sizeof(Commands),
    METHODS({"computeCommandEncoderWithDispatchType:", make_encoder}, {"commit", commit_commands},
            {"waitUntilCompleted", wait_until_completed}, {"status", status_of}, {"error", error_of}),
    finish_commands};

// ---- Queues ----

METHOD(make_commands) {
    REQUIRE(((Queue *)self)->committed_count < QUEUE_CAPACITY, "a queue is full");
    Commands *commands = instance_create(&COMMANDS_CLASS);
    commands->queue = instance_retain(self);
    return instance_autorelease(commands);
}

METHOD(add_residency_set) {
    Queue *queue = (Queue *)self;
    REQUIRE(queue->residency == NULL, "the double's queues take one residency set");
    queue->residency = instance_retain(next_instance(arguments, &RESIDENCY_CLASS));
    residency_attach(queue->residency, true);
    return 0;
}

METHOD(remove_residency_set) {
    Queue *queue = (Queue *)self;
    REQUIRE(queue->residency == next_instance(arguments, &RESIDENCY_CLASS), "a queue does not have that set");
    residency_attach(queue->residency, false);
    instance_release(queue->residency);
    queue->residency = NULL;
    return 0;
}

static const Class QUEUE_CLASS = {"MTLCommandQueue", sizeof(Queue),
                                  METHODS({"commandBuffer", make_commands},
                                          {"addResidencySet:", add_residency_set},
                                          {"removeResidencySet:", remove_residency_set}),
                                  NULL};

PUBLIC_METHOD(new_queue) {
    return (uintptr_t)instance_create(&QUEUE_CLASS);
}
