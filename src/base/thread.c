#include "base/thread.h"

#include <errno.h>
#include <signal.h>

enum {
    STACK_SIZE = 8 << 20 // as for a main thread: macOS would give 512 KiB, and musl less
};

bool thread_start(pthread_t *thread, void *(*run)(void *context), void *context, Error *error) {
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    // A fault must still reach the debugger or the sanitizer.
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGILL);
    sigdelset(&blocked, SIGFPE);

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int status = pthread_create(thread, &attributes, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    errno = status;
    return status == 0 || error_from_errno(error, "cannot start a thread");
}
