// Buffers and residency sets. All buffers lie in one file that is mapped twice, for the processor and for the
// GPU. So the two addresses of a buffer differ, and the pages of either can be withdrawn.
#include <sys/mman.h>
#include <unistd.h>

#include "base/numbers.h"
#include "metal/double.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the sanitizer's
void __asan_poison_memory_region(const volatile void *start, size_t size);
void __asan_unpoison_memory_region(const volatile void *start, size_t size);
// NOLINTEND(bugprone-reserved-identifier)

enum {
    MOST_ALLOCATIONS = 4096
};

static const size_t ARENA_SIZE = (size_t)1 << 36;
static const size_t LONGEST_BUFFER = (size_t)4 << 30;

static struct {
    uint8_t *for_host;
    uint8_t *for_gpu;
    size_t end; // of the buffers so far, which starts anew when none is left
    size_t allocated;
    int busy_queues;
} arena;

typedef struct SharedBuffer {
    Instance instance;
    size_t start;
    size_t length;
} SharedBuffer;

static size_t whole_pages(size_t size) {
    return round_up_size(size, (size_t)sysconf(_SC_PAGESIZE));
}

static void map_arena(void) {
    int file = memfd_create("metal", MFD_CLOEXEC);
    REQUIRE(file >= 0 && ftruncate(file, (off_t)ARENA_SIZE) == 0, "there is no file for the buffers");
    arena.for_host = mmap(NULL, ARENA_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file, 0);
    arena.for_gpu = mmap(NULL, ARENA_SIZE, PROT_NONE, MAP_SHARED | MAP_NORESERVE, file, 0);
    REQUIRE(arena.for_host != MAP_FAILED && arena.for_gpu != MAP_FAILED, "the buffers cannot be mapped");
    close(file);
}

void memory_set_busy(bool is_busy) {
    arena.busy_queues += is_busy ? 1 : -1;
    mprotect(arena.for_host, arena.end, arena.busy_queues > 0 ? PROT_NONE : PROT_READ | PROT_WRITE);
}

// ---- Buffers ----

METHOD(contents_of) {
    return (uintptr_t)(arena.for_host + ((SharedBuffer *)self)->start);
}

METHOD(address_of) {
    return (uintptr_t)(arena.for_gpu + ((SharedBuffer *)self)->start);
}

static void finish_buffer(Instance *self) {
    SharedBuffer *buffer = (SharedBuffer *)self;
    REQUIRE(arena.busy_queues == 0, "a buffer is released while the GPU may be using it");
    size_t size = whole_pages(buffer->length);
    madvise(arena.for_host + buffer->start, size, MADV_REMOVE);
    __asan_unpoison_memory_region(arena.for_gpu + buffer->start + buffer->length, size - buffer->length);
    arena.allocated -= buffer->length;
    arena.end = arena.allocated > 0 ? arena.end : 0;
}

static const Class BUFFER_CLASS = {"MTLBuffer", sizeof(SharedBuffer),
                                   METHODS({"contents", contents_of}, {"gpuAddress", address_of}),
                                   finish_buffer};

// The sanitizer guards the rest of a buffer's last page, and the page after that is never mapped.
PUBLIC_METHOD(new_buffer) {
    size_t length = va_arg(arguments, unsigned long);
    unsigned long options = va_arg(arguments, unsigned long);
    REQUIRE(length > 0 && length <= LONGEST_BUFFER, "a buffer cannot have %zu bytes", length);
    REQUIRE((options & ~0x300UL) == 0 && options != 0x300, "options %lx are not those of a shared buffer",
            options);
    if (arena.for_host == NULL) {
        map_arena();
    }
    if (arena.allocated + length > 2 * LONGEST_BUFFER) {
        return 0;
    }
    SharedBuffer *buffer = instance_create(&BUFFER_CLASS);
    buffer->start = arena.end;
    buffer->length = length;
    arena.end += whole_pages(length) + whole_pages(1);
    arena.allocated += length;
    REQUIRE(arena.end <= ARENA_SIZE, "the addresses have run out");
    __asan_poison_memory_region(arena.for_gpu + buffer->start + length, whole_pages(length) - length);
    return (uintptr_t)buffer;
}

PUBLIC_METHOD(allocated_size) {
    return arena.allocated;
}

PUBLIC_METHOD(longest_buffer) {
    return LONGEST_BUFFER;
}

// ---- Residency ----

typedef struct Allocation {
    SharedBuffer *buffer;
    bool is_wanted; // as of the next commit
    bool is_committed;
} Allocation;

typedef struct ResidencySet {
    Instance instance;
    Allocation allocations[MOST_ALLOCATIONS];
    int count;
    bool is_attached;
    bool is_requested;
} ResidencySet;

static void expose(const SharedBuffer *buffer, bool is_resident) {
    mprotect(arena.for_gpu + buffer->start, buffer->length, is_resident ? PROT_READ | PROT_WRITE : PROT_NONE);
}

void residency_attach(Instance *set, bool is_attached) {
    ResidencySet *self = (ResidencySet *)set;
    self->is_attached = is_attached;
    for (int index = 0; index < self->count; index++) {
        expose(self->allocations[index].buffer, is_attached && self->allocations[index].is_committed);
    }
}

METHOD(add_allocation) {
    ResidencySet *set = (ResidencySet *)self;
    REQUIRE(set->count < MOST_ALLOCATIONS, "the double has no room for more buffers");
    set->allocations[set->count++] =
        (Allocation){instance_retain(next_instance(arguments, &BUFFER_CLASS)), true, false};
    return 0;
}

METHOD(remove_allocation) {
    ResidencySet *set = (ResidencySet *)self;
    const SharedBuffer *buffer = next_instance(arguments, &BUFFER_CLASS);
    for (int index = 0; index < set->count; index++) {
        if (set->allocations[index].buffer == buffer) {
            set->allocations[index].is_wanted = false;
            return 0;
        }
    }
    violation("a buffer is removed from a set that it is not in");
}

METHOD(commit_allocations) {
    ResidencySet *set = (ResidencySet *)self;
    int kept = 0;
    for (int index = 0; index < set->count; index++) {
        Allocation allocation = set->allocations[index];
        if (allocation.is_committed != allocation.is_wanted) {
            expose(allocation.buffer, allocation.is_wanted && set->is_attached);
        }
        if (allocation.is_wanted) {
            set->allocations[kept++] = (Allocation){allocation.buffer, true, true};
        } else {
            instance_release(allocation.buffer);
        }
    }
    set->count = kept;
    return 0;
}

METHOD(request_residency) {
    ((ResidencySet *)self)->is_requested = true;
    return 0;
}

METHOD(end_residency) {
    ((ResidencySet *)self)->is_requested = false;
    return 0;
}

static void finish_set(Instance *self) {
    const ResidencySet *set = (ResidencySet *)self;
    REQUIRE(set->count == 0 && !set->is_requested, "a residency set is released while it keeps memory wired");
}

const Class RESIDENCY_CLASS = {
    "MTLResidencySet", sizeof(ResidencySet),
    METHODS({"addAllocation:", add_allocation}, {"removeAllocation:", remove_allocation},
            {"commit", commit_allocations}, {"requestResidency", request_residency},
            {"endResidency", end_residency}),
    finish_set};

const Class RESIDENCY_DESCRIPTOR_CLASS = {"MTLResidencySetDescriptor", sizeof(Instance),
                                          METHODS({"+new", create_instance}), NULL};

PUBLIC_METHOD(new_residency_set) {
    next_instance(arguments, &RESIDENCY_DESCRIPTOR_CLASS);
    return (uintptr_t)instance_create(&RESIDENCY_CLASS);
}
