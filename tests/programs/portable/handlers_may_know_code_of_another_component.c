// The handler is the program's, and the loads that it forgives are a library's.
//@ build: gcc -O2
//@ build[aarch64]: gcc -O2
//@ library: faulting.c -O2 -D_GNU_SOURCE
//@ entered: on_fault=2
#include <dlfcn.h>

#include "faults.h"

long by_pointer(long *), by_symbol(long *);
void *listed_load(void);

APART long failed(void) { return -1; }

APART void on_fault(int number, siginfo_t *details, void *context) {
    ucontext_t *interrupted = context;
    void *at = (void *)interrupted->uc_mcontext.PROGRAM_COUNTER;
    CHECK(at == listed_load() || at == dlsym(RTLD_DEFAULT, "exported_load"));
    interrupted->uc_mcontext.PROGRAM_COUNTER = (uintptr_t)failed;
}

int main(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    printf("%ld %ld\n", by_pointer(NULL), by_symbol(NULL));
}
