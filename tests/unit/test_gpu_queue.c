// Which steps the GPU's queue records and replays, and how it fails.
#include "backend/gpu/queue.h"
#include "support/testing.h"

// A driver that only counts. A recording is the first argument of its first launch.
typedef struct Counter {
    Driver driver;
    int launched;
    int recorded;
    int replayed;
    int forgotten;
    int last_tag; // of the step that ran last, by either way
    bool refuses_launches;
    bool refuses_recordings;
    int tags[256];
} Counter;

static int tag_of(const Launch *launches) {
    return launches->arguments.sample.vocabulary;
}

static bool count_launch(Driver *driver, const Launch *launches, int count, Error *error) {
    Counter *counter = (Counter *)driver;
    counter->launched += count;
    counter->last_tag = tag_of(launches);
    return !counter->refuses_launches || error_set(error, ERROR_SYSTEM, "the card fell off");
}

static Recording *count_record(Driver *driver, const Launch *launches, int count, Error *error) {
    (void)count;
    Counter *counter = (Counter *)driver;
    if (counter->refuses_recordings) {
        error_write(error, ERROR_MEMORY, "no room");
        return NULL;
    }
    counter->tags[counter->recorded] = tag_of(launches);
    return (Recording *)&counter->tags[counter->recorded++];
}

static bool count_replay(Driver *driver, const Recording *recording, Error *error) {
    (void)error;
    Counter *counter = (Counter *)driver;
    counter->replayed++;
    counter->last_tag = *(const int *)recording;
    return true;
}

static void count_forget(Driver *driver, Recording *recording) {
    (void)recording;
    ((Counter *)driver)->forgotten++;
}

static const DriverOps COUNTING = {
    .launch = count_launch, .record = count_record, .replay = count_replay, .forget = count_forget};

static Queue *open_queue(Counter *counter) {
    Error error;
    *counter = (Counter){.driver.ops = &COUNTING};
    Queue *queue = queue_create(&counter->driver, &error);
    assert_non_null(queue);
    return queue;
}

static bool submit(Queue *queue, int tag, int length, bool recurs, Error *error) {
    for (int index = 0; index < length; index++) {
        queue_add(queue, KERNEL_SAMPLE_DRAW, (Grid){1, 1, 1}, LANES)->arguments.sample.vocabulary = tag;
    }
    return queue_submit(queue, recurs, error);
}

static void run_step(Queue *queue, const Counter *counter, int tag, int length, bool recurs) {
    Error error;
    assert_succeeds(submit(queue, tag, length, recurs, &error), &error);
    assert_int_equal(counter->last_tag, tag);
}

static void a_step_is_replayed_from_its_second_time(void **state) {
    (void)state;
    Counter counter;
    Queue *queue = open_queue(&counter);
    for (int round = 0; round < 4; round++) {
        run_step(queue, &counter, 1, 3, true);
        run_step(queue, &counter, 2, 3, true);
        run_step(queue, &counter, 3, 5, false);
    }
    assert_int_equal(counter.recorded, 2);
    assert_int_equal(counter.replayed, 6);
    assert_int_equal(counter.launched, 3 + 3 + 4 * 5);
    queue_free(queue);
    assert_int_equal(counter.forgotten, 2);
}

static void a_busy_step_outlasts_many_others(void **state) {
    (void)state;
    Counter counter;
    Queue *queue = open_queue(&counter);
    for (int tag = 1; tag <= 100; tag++) {
        run_step(queue, &counter, 0, 2, true);
        run_step(queue, &counter, tag, 2, true);
        run_step(queue, &counter, tag, 2, true);
    }
    assert_int_equal(counter.recorded, 101);
    assert_true(counter.forgotten > 0);
    queue_free(queue);
    assert_int_equal(counter.forgotten, counter.recorded);
}

static void a_step_that_cannot_be_recorded_still_runs(void **state) {
    (void)state;
    Counter counter;
    Queue *queue = open_queue(&counter);
    for (int round = 0; round < 3; round++) {
        run_step(queue, &counter, 1, 5000, true);
    }
    counter.refuses_recordings = true;
    for (int round = 0; round < 3; round++) {
        run_step(queue, &counter, 2, 1, true);
    }
    assert_int_equal(counter.launched, 3 * 5000 + 3);
    assert_int_equal(counter.replayed, 0);
    queue_free(queue);
}

static void a_failure_is_reported_once(void **state) {
    (void)state;
    Counter counter;
    Error error;
    Queue *queue = open_queue(&counter);
    counter.refuses_launches = true;
    assert_false(submit(queue, 1, 5000, true, &error));
    assert_string_equal(error.message, "the card fell off");
    counter.refuses_launches = false;
    run_step(queue, &counter, 2, 1, true);
    queue_free(queue);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_is_replayed_from_its_second_time),
        cmocka_unit_test(a_busy_step_outlasts_many_others),
        cmocka_unit_test(a_step_that_cannot_be_recorded_still_runs),
        cmocka_unit_test(a_failure_is_reported_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
