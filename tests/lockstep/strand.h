// A line of execution with a stack of its own. Switching is most of the lockstep driver's work.
#pragma once

#include <stddef.h>

#ifdef __x86_64__

typedef struct Strand {
    void (*next)(void);
    void *stack;
    void *frame;
} Strand;

// The next switch to `strand` runs `entry`, which must not return. `size` is a multiple of 16.
static inline void strand_start(Strand *strand, char *stack, size_t size, void (*entry)(void)) {
    *strand = (Strand){entry, stack + size - sizeof(void *), NULL}; // as if a call had left its address
}

// A long jump would upset the processor's record of calls, and each return after it would be mispredicted.
static inline void strand_switch(Strand *from, Strand *to) {
    __asm__ volatile("lea 1f(%%rip), %%rax\n"
                     "mov %%rax, (%0)\n"
                     "mov %%rsp, 8(%0)\n"
                     "mov %%rbp, 16(%0)\n"
                     "mov 8(%1), %%rsp\n"
                     "mov 16(%1), %%rbp\n"
                     "jmp *(%1)\n"
                     "1:"
                     : "+D"(from), "+S"(to)
                     :
                     : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",
                       "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9",
                       "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "cc", "memory");
}

#else

// A strand is born through makecontext, and after that switches by long jumps, which make no system call.
#include <setjmp.h>
#include <ucontext.h>

#ifdef __APPLE__
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#endif

typedef struct Strand {
    jmp_buf place;
    void (*entry)(void); // NULL once it is born
    stack_t stack;
} Strand;

static inline void strand_start(Strand *strand, char *stack, size_t size, void (*entry)(void)) {
    *strand = (Strand){.entry = entry, .stack = {.ss_sp = stack, .ss_size = size}};
}

static void strand_switch(Strand *from, Strand *to) {
    static ucontext_t birth;
    if (_setjmp(from->place) != 0) {
        return;
    }
    if (to->entry == NULL) {
        _longjmp(to->place, 1);
    }
    getcontext(&birth);
    birth.uc_stack = to->stack;
    makecontext(&birth, to->entry, 0);
    to->entry = NULL;
    setcontext(&birth);
}

#endif
