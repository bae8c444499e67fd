// The self-test, on CUDA's kernels. tests/metal has it on Metal's.
#include "backend/gpu/selftest/selftest.h"
#include "base/buffer.h"
#include "lockstep/lockstep.h"
#include "support/testing.h"

static DriverOps faulty_ops;
static const DriverOps *sound_ops;

// Leaves out the last value head.
static bool launch_faultily(Driver *driver, const Launch *launches, int count, Error *error) {
    for (int index = 0; index < count; index++) {
        Launch launch = launches[index];
        launch.grid.x -= launch.kernel == KERNEL_DELTA_SCAN;
        if (!sound_ops->launch(driver, &launch, 1, error)) {
            return false;
        }
    }
    return true;
}

static Driver *open_faulty(Error *error) {
    Driver *driver = lockstep_driver_open(error);
    sound_ops = driver->ops;
    faulty_ops = *sound_ops;
    faulty_ops.launch = launch_faultily;
    driver->ops = &faulty_ops;
    return driver;
}

static void test_sound_kernels_pass(void **state) {
    (void)state;
    Error error;
    assert_succeeds(self_test_run(lockstep_driver_open, &(SelfTest){0}, &error), &error);
}

static void test_a_faulty_kernel_is_named(void **state) {
    (void)state;
    Error error;
    assert_false(self_test_run(open_faulty, &(SelfTest){0}, &error));
    assert_true(
        text_starts_with(error.message, "delta_prepare, delta_scan, delta_emit (delta net of a prompt)"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sound_kernels_pass),
        cmocka_unit_test(test_a_faulty_kernel_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
