#include "support/testing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

void fail_test(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vprint_error(format, arguments);
    va_end(arguments);
    print_error("\n");
    fail();
    abort();
}

void assert_message_has(const Error *error, const char *words) {
    if (strstr(error->message, words) == NULL) {
        fail_test("\"%s\" lacks \"%s\"", error->message, words);
    }
}

void *must_allocate(size_t count, size_t item_size) {
    Error error;
    void *items = memory_allocate(count, item_size, &error);
    assert_succeeds(items, &error);
    return items;
}

double relative_error(const float *actual, const float *expected, size_t count) {
    double difference = 0;
    double size = 0;
    for (size_t index = 0; index < count; index++) {
        double gap = (double)actual[index] - expected[index];
        difference += gap * gap;
        size += (double)expected[index] * expected[index];
    }
    if (isnan(difference)) {
        return INFINITY;
    }
    return difference == 0 ? 0 : sqrt(difference / size);
}
