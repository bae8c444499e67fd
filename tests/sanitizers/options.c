// Part of each sanitized program, because tests choose their programs' environment and look at few of their
// logs. A finding ends the program with a signal. It goes to a file in the build folder, but for those of
// GCC's UndefinedBehaviorSanitizer, which go to stderr.

#define OPTIONS "abort_on_error=1:halt_on_error=1:allocator_may_return_null=1:log_path='" FINDINGS "/report'"

// NOLINTBEGIN(bugprone-reserved-identifier): the sanitizers'
#pragma GCC visibility push(default)
const char *__asan_default_options(void);
const char *__tsan_default_options(void);
const char *__ubsan_default_options(void);
#pragma GCC visibility pop

const char *__asan_default_options(void) {
    return OPTIONS;
}

const char *__tsan_default_options(void) {
    return OPTIONS ":allow_addr2line=1";
}

const char *__ubsan_default_options(void) {
    return OPTIONS ":print_stacktrace=1";
}
// NOLINTEND(bugprone-reserved-identifier)
