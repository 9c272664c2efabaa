// A handler forgives the faults between two functions, whose addresses it has in variables. Wrappers install it.
//@ build: gcc -O2
//@ build: gcc -O0 -no-pie -fno-pie
//@ build: gcc -O2 -no-pie -fno-pie
//@ build: clang-19 -O2 -fuse-ld=lld
//@ build[aarch64]: gcc -O2
//@ skipped: first second
//@ entered: on_fault=2 main=1
#include "faults.h"

__asm__(".text\n"
        FUNCTION(first, CLEAR LOAD "ret\n")
        FUNCTION(second, CLEAR LOAD "ret\n")
        FUNCTION(failed, FAIL "ret\n"));
HIDDEN long first(long *), second(long *), failed(void);

static volatile uintptr_t low, high;

APART void on_fault(int number, siginfo_t *details, void *context) {
    ucontext_t *interrupted = context;
    uintptr_t at = interrupted->uc_mcontext.PROGRAM_COUNTER;
    CHECK(at >= low && at < high);
    interrupted->uc_mcontext.PROGRAM_COUNTER = high;
}

APART void forgive(void *from, void *to) { low = (uintptr_t)from, high = (uintptr_t)to; }
APART void inner(void *handler) { sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO}, NULL); }
APART void middle(void *handler) { inner(handler), sink++; }
APART void outer(void *handler) { middle(handler), sink++; }

int main(void) {
    forgive(first, failed);
    outer(on_fault);
    printf("%ld %ld\n", first(NULL), second(NULL));
}
