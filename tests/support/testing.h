// cmocka, and the few checks that most tests share.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/error.h"

// Ends the test as failed. Unlike cmocka's own, it is known to the analyser not to return.
_Noreturn void fail_test(const char *format, ...) PRINTF_LIKE(1);

// Fails with the error's message unless `outcome` is true or a pointer.
#define assert_succeeds(outcome, error)                                                                      \
    ((outcome) ? (void)0 : fail_test("%s:%d: %s", __FILE__, __LINE__, (error)->message))

void assert_message_has(const Error *error, const char *words);

// `count` zeroed items that the caller frees. Never NULL.
void *must_allocate(size_t count, size_t item_size);

// The L2 norm of the difference over that of `expected`; infinite if `actual` holds a NaN.
double relative_error(const float *actual, const float *expected, size_t count);
