// Runs a procedure under the x86 trap flag, so that a handler sees every instruction, probes too.
#pragma once
#include <signal.h>
#include <ucontext.h>

#include "hazard.h"

static void on_step(const greg_t *registers);

static void on_trap(int number, siginfo_t *info, void *context) {
    on_step(((ucontext_t *)context)->uc_mcontext.gregs);
}

// Returning from a handler is the one way to change the flag without touching the stack.
static void toggle_trap_flag(int number, siginfo_t *info, void *context) {
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] ^= 0x100;
}

static volatile int stepping;

APART long step_through(long (*procedure)(long), long argument) {
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = toggle_trap_flag, .sa_flags = SA_SIGINFO}, NULL);
    raise(SIGUSR1);
    stepping = 1;
    long result = procedure(argument);
    stepping = 0;
    raise(SIGUSR1);
    return result;
}

APART long leaf(long n) {
    volatile long in_red_zone[4] = {n, n + 1, n + 2, n + 3};
    // Flags are live in every block here, so probes have to save something.
    __asm__("cmp $3, %0; jz 1f; not %0; 1: jc 2f; lea 7(%0), %0; 2: adc $1, %0" : "+r"(n) : : "cc");
    return n + in_red_zone[n & 3];
}

APART long by_pointer(long n) { return n % 3 ? leaf(n) + 1 : leaf(n * 5); }
static long (*volatile pointer)(long) = by_pointer;

// Calls, tail calls, a jump table, a loop, and a frame of varying size.
APART long varied_work(long rounds) {
    volatile long frame[rounds];
    long sum = 0;
    for (long i = 0; i < rounds; i++) {
        switch (i % 7) {
        case 0: sum += leaf(i); break;
        case 1: sum ^= pointer(i); break;
        case 2: sum *= 3; break;
        case 3: sum -= leaf(sum & 7); break;
        case 4: sum += sink; break;
        case 5: sum >>= 1; break;
        }
        frame[i] = sum;
    }
    return frame[rounds - 1];
}
