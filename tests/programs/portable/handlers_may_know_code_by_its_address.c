// A handler forgives the faults of two loads: one in a range of code, and one at a label.
//@ build: gcc -O2
//@ build: gcc -O0 -no-pie -fno-pie
//@ build: clang-19 -O2 -fuse-ld=lld
//@ build[aarch64]: gcc -O2
//@ skipped: in_range at_label
//@ entered: on_fault=2 main=1
#include "faults.h"

__asm__(".text\n"
        FUNCTION(in_range, CLEAR ".Lstart:" CLEAR LOAD ".Lend: ret\n")
        FUNCTION(at_label, CLEAR ".Lload:" LOAD "ret\n")
        FUNCTION(failed, FAIL "ret\n"));

HIDDEN extern char start[] __asm__(".Lstart"), end[] __asm__(".Lend"), load[] __asm__(".Lload");
HIDDEN long in_range(long *), at_label(long *), failed(void);

APART void on_fault(int number, siginfo_t *details, void *context) {
    ucontext_t *interrupted = context;
    uintptr_t at = interrupted->uc_mcontext.PROGRAM_COUNTER;
    CHECK((at >= (uintptr_t)start && at < (uintptr_t)end) || at == (uintptr_t)load);
    interrupted->uc_mcontext.PROGRAM_COUNTER = (uintptr_t)failed;
}

int main(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    long seven = 7;
    printf("%ld %ld %ld %ld\n", in_range(&seven), in_range(NULL), at_label(&seven), at_label(NULL));
}
