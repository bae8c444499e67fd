// The driver's own duties, that the double really refuses what it claims to, and that the self-test reaches
// every kernel.
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backend/backend.h"
#include "backend/gpu/metal/metal.h"
#include "backend/gpu/metal/pipelines.h"
#include "base/file.h"
#include "base/numbers.h"
#include "metal/kernels.h"
#include "support/testing.h"

enum {
    WIDTH = 256
};

// Doubles a row in place.
static Launch doubling(DeviceAddress row) {
    Launch launch = {.kernel = KERNEL_TRANSFORM, .grid = {1, 1, 1}, .threads = LANES};
    launch.arguments.transform = (TransformArguments){
        .input = {row, WIDTH},
        .output = {.data = row, .stride = WIDTH},
        .norm = {.width = WIDTH},
        .input_scale = 2,
        .output_scale = 1,
        .curve = CURVE_NONE,
        .group_columns = WIDTH,
    };
    return launch;
}

// ---- The driver ----

static void test_work_keeps_its_order_across_many_command_buffers(void **state) {
    (void)state;
    enum {
        COUNT = 5000 // more than a queue's worth of command buffers
    };
    Error error;
    Driver *driver = metal_driver_open(&error);
    assert_succeeds(driver, &error);
    float row[WIDTH] = {3};
    DeviceAddress address = driver->ops->allocate(driver, sizeof row, &error);
    Launch *launches = must_allocate(COUNT, sizeof *launches);
    for (int index = 0; index < COUNT; index++) {
        launches[index] = doubling(address);
        launches[index].arguments.transform.input_scale = index % 2 == 0 || index > COUNT - 4 ? 2.0F : 0.5F;
    }
    assert_succeeds(driver->ops->upload(driver, address, row, sizeof row, &error), &error);
    assert_succeeds(driver->ops->launch(driver, launches, COUNT, &error), &error);
    assert_succeeds(driver->ops->download(driver, row, address, sizeof row, &error), &error);
    assert_true(row[0] == 48);

    // A failure is reported once, and the GPU works again afterwards.
    setenv("METAL_FAULT", "timeout", 1);
    assert_succeeds(driver->ops->launch(driver, launches, 1, &error), &error);
    assert_false(driver->ops->wait(driver, &error));
    assert_string_equal(error.message, "Metal could not finish its work: Caused GPU Timeout Error");
    unsetenv("METAL_FAULT");
    assert_succeeds(driver->ops->launch(driver, launches, 1, &error), &error);
    assert_succeeds(driver->ops->download(driver, row, address, sizeof row, &error), &error);
    assert_true(row[0] == 96);

    // Memory is not released from under work.
    assert_succeeds(driver->ops->launch(driver, launches, 1, &error), &error);
    driver->ops->release(driver, address);
    driver->ops->destroy(driver);
    free(launches);
}

static void test_memory_is_counted_against_the_working_set(void **state) {
    (void)state;
    const size_t size = (size_t)3 << 30;
    Error error;
    Device device;
    assert_succeeds(backend_find_device(BACKEND_AUTO, &device, &error), &error);
    assert_int_equal(device.kind, BACKEND_METAL);
    Driver *driver = metal_driver_open(&error);
    assert_int_equal(driver->ops->free_memory(driver), device.memory);
    assert_int_equal(driver->ops->allocate(driver, 2 * size, &error), 0);
    assert_int_equal(error.kind, ERROR_MEMORY);
    DeviceAddress first = driver->ops->allocate(driver, size, &error);
    assert_int_equal(driver->ops->free_memory(driver), device.memory - size);
    DeviceAddress second = driver->ops->allocate(driver, size, &error);
    assert_int_equal(driver->ops->free_memory(driver), 0);
    assert_int_equal(driver->ops->allocate(driver, size, &error), 0);
    assert_int_equal(error.kind, ERROR_MEMORY);
    assert_true(driver->ops->upload(driver, first + size - 2, "a", 2, &error));
    assert_false(driver->ops->upload(driver, first + size - 1, "a", 2, &error));
    driver->ops->release(driver, first);
    driver->ops->release(driver, second);
    driver->ops->destroy(driver);
}

// ---- The double. Each misuse starts from an open encoder that is ready to double a resident row. ----

static MetalApi api;
static struct {
    Object device;
    Object queue;
    Object residency;
    Object buffer;
    Object commands;
    Object encoder;
    Launch launch;
} scene;

static void set_scene(void) {
    Error error;
    Object failure = NULL;
    metal_api_load(&api, &error);
    api.open_pool();
    scene.device = SEND(&api, api.copy_devices(), item, 0);
    scene.queue = SEND(&api, scene.device, new_queue);
    Object descriptor = SEND(&api, api.find_class("MTLResidencySetDescriptor"), create);
    scene.residency = SEND(&api, scene.device, new_residency, descriptor, &failure);
    scene.buffer = SEND(&api, scene.device, new_buffer, WIDTH * sizeof(float), 0);
    SEND(&api, scene.queue, add_residency, scene.residency);
    SEND(&api, scene.residency, add_buffer, scene.buffer);
    SEND(&api, scene.residency, commit);
    scene.commands = SEND(&api, scene.queue, commands);
    scene.encoder = SEND(&api, scene.commands, encoder, METAL_DISPATCH_CONCURRENT);
    scene.launch = doubling(SEND(&api, scene.buffer, address));
    Pipelines *pipelines = pipelines_create(&api, scene.device, &error);
    SEND(&api, scene.encoder, set_pipeline, pipelines_find(pipelines, &scene.launch, &error));
}

static void dispatch(void) {
    SEND(&api, scene.encoder, set_bytes, &scene.launch.arguments, sizeof scene.launch.arguments, 0);
    MetalSize threads = {(size_t)scene.launch.threads, 1, 1};
    SEND(&api, scene.encoder, dispatch, ((MetalSize){1, 1, 1}), threads);
}

static void commit(void) {
    SEND(&api, scene.encoder, end_encoding);
    SEND(&api, scene.commands, commit);
}

static void run_rightly(void) {
    dispatch();
    commit();
    SEND(&api, scene.commands, wait);
}

static void send_a_strange_selector(void) {
    SEND(&api, scene.queue, new_fence);
}

static void leave_out_a_barrier(void) {
    dispatch();
    dispatch();
}

static void leave_out_a_fence(void) {
    commit();
    SEND(&api, SEND(&api, scene.queue, commands), commit);
}

static void leave_an_encoder_open(void) {
    SEND(&api, scene.commands, commit);
}

static void use_an_ended_encoder(void) {
    commit();
    dispatch();
}

static void ask_for_too_many_threads(void) {
    scene.launch.threads = 2048;
    dispatch();
}

static void use_a_buffer_that_is_not_resident(void) {
    SEND(&api, scene.residency, remove_buffer, scene.buffer);
    SEND(&api, scene.residency, commit);
    run_rightly();
}

static void overrun_a_buffer(void) {
    scene.launch.arguments.transform.output_first = 1;
    run_rightly();
}

static void touch_a_buffer_in_use(void) {
    commit();
    *(volatile float *)SEND(&api, scene.buffer, contents) = 1;
}

static void release_twice(void) {
    SEND(&api, scene.device, release);
    SEND(&api, scene.device, release);
}

static void leak(void) {
    exit(EXIT_SUCCESS);
}

static const struct {
    void (*act)(void);
    const char *complaint; // NULL: there is none
} MISUSES[] = {
    {run_rightly, NULL},
    {send_a_strange_selector, "MTLCommandQueue does not know the selector newFence"},
    {leave_out_a_barrier, "no barrier"},
    {leave_out_a_fence, "no fence"},
    {leave_an_encoder_open, "with an open encoder"},
    {use_an_ended_encoder, "used after its end"},
    {ask_for_too_many_threads, "cannot run with 2048 threads"},
    {use_a_buffer_that_is_not_resident, "SEGV"},
    {overrun_a_buffer, "use-after-poison"},
    {touch_a_buffer_in_use, "SEGV"},
    {release_twice, "use-after-free"},
    {leak, "never released"},
};

// Each runs as a program of its own, in which the sanitizer and not cmocka hears of faults.
static void test_the_double_refuses_misuse(void **state) {
    (void)state;
    Error error;
    char *program = path_of_program(&error);
    for (size_t index = 0; index < COUNT_OF(MISUSES); index++) {
        int ends[2];
        char number[] = {(char)('a' + index), '\0'};
        assert_int_equal(pipe(ends), 0);
        pid_t child = fork();
        if (child == 0) {
            dup2(ends[1], STDERR_FILENO);
            setenv("ASAN_OPTIONS", "symbolize=0", 1);
            execl(program, program, number, NULL);
            _exit(EXIT_FAILURE);
        }
        close(ends[1]);
        char said[16384] = "";
        FILE *voice = fdopen(ends[0], "r");
        said[fread(said, 1, sizeof said - 1, voice)] = '\0';
        int status = 0;
        assert_true(fclose(voice) == 0 && waitpid(child, &status, 0) == child);
        const char *complaint = MISUSES[index].complaint;
        if (complaint != NULL ? status == 0 || strstr(said, complaint) == NULL : status != 0) {
            fail_test("misuse %zu ended with status %d and this: %s", index, status, said);
        }
    }
    free(program);
}

// ---- The self-test ----

static bool is_named[KERNEL_COUNT];

static void note_kernels(const TrialResult *result) {
    char names[sizeof result->kernels + 4];
    snprintf(names, sizeof names, " %s,", result->kernels);
    for (int kernel = 0; kernel < KERNEL_COUNT; kernel++) {
        char name[64];
        snprintf(name, sizeof name, " %s,", kernel_name((KernelId)kernel));
        is_named[kernel] |= strstr(names, name) != NULL;
    }
}

static void test_the_self_test_tries_every_kernel_that_a_model_can_launch(void **state) {
    (void)state;
    Error error;
    SelfTest test = {.after_trial = note_kernels};
    assert_succeeds(backend_self_test(&(Device){.kind = BACKEND_METAL}, &test, &error), &error);
    for (int kernel = 0; kernel < KERNEL_COUNT; kernel++) {
        const char *name = kernel_name((KernelId)kernel);
        if (is_named[kernel] != (kernel_find(name) != NULL && !text_ends_with(name, "_plain"))) {
            fail_test("the self-test has no trial of %s", name);
        }
    }
}

int main(int argc, char **argv) {
    if (argc > 1) {
        set_scene();
        MISUSES[argv[1][0] - 'a'].act();
        _exit(EXIT_SUCCESS);
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_work_keeps_its_order_across_many_command_buffers),
        cmocka_unit_test(test_memory_is_counted_against_the_working_set),
        cmocka_unit_test(test_the_double_refuses_misuse),
        cmocka_unit_test(test_the_self_test_tries_every_kernel_that_a_model_can_launch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
