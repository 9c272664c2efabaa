// The handler takes a number from after the trap, and resumes the code past it.
//@ build: gcc -O2
//@ build[aarch64]: gcc -O2
//@ skipped: trapping
//@ entered: main=1
#include "faults.h"

#ifdef __x86_64__
#define TRAP "ud2"
#define TRAP_SIZE 2
#else
#define TRAP "udf 1"
#define TRAP_SIZE 4
#endif

static void on_trap(int number, siginfo_t *details, void *context) {
    ucontext_t *interrupted = context;
    sink = ((unsigned char *)interrupted->uc_mcontext.PROGRAM_COUNTER)[TRAP_SIZE];
    interrupted->uc_mcontext.PROGRAM_COUNTER += TRAP_SIZE + 4;
}

APART int trapping(void) {
    __asm__ volatile(TRAP "; .long 42" ::: "memory");
    return sink + 1;
}

int main(void) {
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, NULL);
    printf("%d\n", trapping());
}
