// Forgives the faults of the loads that a program tells it of.
#include "faults.h"

static void *loads[8];
static int count;

void forgive(void *load) { loads[count++] = load; }

void forgive_all(void *const *list) {
    while (*list) forgive(*list++);
}

static long failed(void) { return -1; }

static void on_fault(int number, siginfo_t *details, void *context) {
    ucontext_t *interrupted = context;
    int index = 0;
    while (index < count && loads[index] != (void *)interrupted->uc_mcontext.PROGRAM_COUNTER) index++;
    CHECK(index < count);
    interrupted->uc_mcontext.PROGRAM_COUNTER = (uintptr_t)failed;
}

__attribute__((constructor)) static void install(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
}
