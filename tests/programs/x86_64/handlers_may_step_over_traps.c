// Code goes on after `int3`, and after a `ud2` that the handler skips.
//@ build: gcc -O2
//@ entered: on_signal=10
#include <signal.h>
#include <ucontext.h>

#include "hazard.h"

static void on_signal(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (number == SIGILL) registers[REG_RIP] += 2;
    registers[REG_RAX] += number;
}

APART long trapping(long n) {
    if (n % 2) __asm__ volatile("int3; add $100, %0" : "+a"(n));
    else __asm__ volatile("ud2; add $200, %0" : "+a"(n));
    return n + sink;
}

int main(void) {
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    sigaction(SIGTRAP, &action, NULL);
    sigaction(SIGILL, &action, NULL);
    for (long n = 0; n < 10; n++) printf("%ld\n", trapping(n));
}
