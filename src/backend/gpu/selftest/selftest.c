#include "backend/gpu/selftest/selftest.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "backend/cpu/cpu.h"
#include "backend/gpu/gpu.h"
#include "backend/gpu/selftest/trials.h"

// Rounding to bf16 and int8 moves a row by up to about 1%, and a wrong index by all of its length.
static const double MOST_DEVIATION = 0.04;

typedef struct Session {
    DriverOps watching_ops; // the drivers' table meanwhile, by which a launch finds its way back here
    const DriverOps *own_ops;
    const SelfTest *test;
    Pool *pool;
    Backend *twin;
    Backend *gpus[KV_INT8 + 1]; // by KvFormat
    bool is_proved[KERNEL_COUNT];
    Error failure; // the first

    // Of the trial that is running.
    bool has_run[KERNEL_COUNT];
    TrialResult result;
} Session;

static void name_kernels(Session *session, KernelId last) {
    char *names = session->result.kernels;
    size_t size = sizeof session->result.kernels;
    size_t length = 0;
    snprintf(names, size, "%s", kernel_name(last));
    for (int kernel = 0; kernel < KERNEL_COUNT && length < size; kernel++) {
        if (session->has_run[kernel] && !session->is_proved[kernel]) {
            length += (size_t)snprintf(names + length, size - length, "%s%s", length > 0 ? ", " : "",
                                       kernel_name((KernelId)kernel));
        }
    }
}

static bool watch_launches(Driver *driver, const Launch *launches, int count, Error *error) {
    Session *session = (Session *)driver->ops;
    for (const Launch *launch = launches; launch < launches + count; launch++) {
        session->has_run[launch->kernel] = true;
    }
    name_kernels(session, launches[count - 1].kernel);
    if (session->test->before_launch != NULL) {
        session->test->before_launch(&session->result);
    }
    return session->own_ops->launch(driver, launches, count, error);
}

static Backend *open_gpu(Session *session, DriverOpener *open_driver, const BackendOptions *options) {
    Driver *driver = open_driver(&session->failure);
    if (driver == NULL) {
        return NULL;
    }
    session->own_ops = driver->ops;
    session->watching_ops = *driver->ops;
    session->watching_ops.launch = watch_launches;
    session->watching_ops.record = NULL;
    driver->ops = &session->watching_ops;
    return gpu_backend_open(driver, options, &session->failure);
}

static bool open_backends(Session *session, DriverOpener *open_driver) {
    session->pool = pool_create(1, &session->failure);
    BackendOptions options = {
        .limits = {.rows = STAGE_ROWS,
                   .generated_rows = STAGE_GENERATED_ROWS,
                   .runs = 1,
                   .outputs = STAGE_GENERATED_ROWS,
                   .context = STAGE_PAGES * PAGE_TOKENS},
        .pool = session->pool,
    };
    for (int format = KV_F16; format <= KV_INT8 && session->failure.kind == ERROR_NONE; format++) {
        options.kv_format = (KvFormat)format;
        session->gpus[format] = open_gpu(session, open_driver, &options);
    }
    options.kv_format = KV_F16;
    options.exact = true;
    if (session->failure.kind == ERROR_NONE) {
        session->twin = cpu_backend_open(CPU_PLAIN, &options, &session->failure);
    }
    return session->twin != NULL;
}

// Anything that is not a number is infinitely far.
static double find_deviation(const Stage *actual, const Stage *expected) {
    const float *values = (const float *)actual->results.data;
    const float *wanted = (const float *)expected->results.data;
    size_t width = (size_t)expected->width;
    double worst = 0;
    for (size_t first = 0; first < expected->results.length / sizeof *wanted; first += width) {
        double gap = 0;
        double length = 1e-30;
        for (size_t index = first; index < first + width; index++) {
            gap += pow((double)values[index] - wanted[index], 2);
            length += pow(wanted[index], 2);
        }
        worst = isnan(gap / length) ? INFINITY : fmax(worst, sqrt(gap / length));
    }
    return worst;
}

static void play(Session *session, const Trial *trial) {
    TrialResult *result = &session->result;
    *result = (TrialResult){.subject = trial->subject};
    Stage actual = {.backend = session->gpus[trial->kv_format], .random = {1}};
    Stage expected = {.backend = session->twin, .random = {1}};
    memset(session->has_run, 0, sizeof session->has_run);
    trial->play(&actual, trial);
    trial->play(&expected, trial);
    result->failure = stage_is_sound(&actual) ? expected.failure : actual.failure;
    result->deviation = result->failure.kind == ERROR_NONE ? find_deviation(&actual, &expected) : NAN;
    if (result->deviation > (trial->is_exact ? 0 : MOST_DEVIATION)) {
        error_write(&result->failure, ERROR_SYSTEM, "its results are %.3g%% off the processor's",
                    100 * result->deviation);
    }
    buffer_free(&actual.results);
    buffer_free(&expected.results);
}

static void run_trial(Session *session, const Trial *trial) {
    const SelfTest *test = session->test;
    if (session->failure.kind != ERROR_NONE && !test->is_thorough) {
        return;
    }
    play(session, trial);
    const TrialResult *result = &session->result;
    bool has_passed = result->failure.kind == ERROR_NONE;
    for (int kernel = 0; kernel < KERNEL_COUNT && has_passed; kernel++) {
        session->is_proved[kernel] |= session->has_run[kernel];
    }
    if (!has_passed && session->failure.kind == ERROR_NONE) {
        session->failure = result->failure;
        error_write_prefix(&session->failure, "%s (%s)", result->kernels, result->subject);
    }
    if (test->after_trial != NULL) {
        test->after_trial(result);
    }
}

static void run_trials(Session *session) {
    for (int index = 0; index < TRIAL_COUNT; index++) {
        run_trial(session, &TRIALS[index]);
    }
    for (int type = 0; type < WEIGHT_TYPE_COUNT; type++) {
        bool is_wanted = session->test->is_thorough || type_is_typical((WeightType)type);
        for (int kind = RUN_GENERATED; kind <= RUN_PROMPT && is_wanted; kind++) {
            Trial trial = trial_of_type((WeightType)type, (RunKind)kind);
            run_trial(session, &trial);
        }
    }
}

bool self_test_run(DriverOpener *open_driver, const SelfTest *test, Error *error) {
    Session session = {.test = test};
    if (open_backends(&session, open_driver)) {
        run_trials(&session);
    }
    backend_close(session.twin);
    backend_close(session.gpus[KV_F16]);
    backend_close(session.gpus[KV_INT8]);
    if (session.pool != NULL) {
        pool_free(session.pool);
    }
    if (session.failure.kind != ERROR_NONE) {
        *error = session.failure;
    }
    return session.failure.kind == ERROR_NONE;
}
