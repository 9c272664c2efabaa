// In a library's sandbox, calls tick() on a signal stack, and in more threads at once than a first pool has slots for.
// With an argument, it leaves out the signal stack.
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "hazard.h"

void enter_sandbox(void);

enum { THREADS = 600 };
static pthread_barrier_t all_here;
static char signal_stack[1 << 16];

APART void tick(void) { sink = 1; }
APART static void on_trap(int number) { tick(); }

static void *work(void *unused) {
    tick();
    pthread_barrier_wait(&all_here);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t threads[THREADS];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 17);
    pthread_barrier_init(&all_here, NULL, THREADS);
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    sigaction(SIGTRAP, &(struct sigaction){.sa_handler = on_trap, .sa_flags = SA_ONSTACK}, NULL);
    enter_sandbox();
    if (argc == 1) __asm__ volatile("int3");
    for (int i = 0; i < THREADS; i++) CHECK(pthread_create(&threads[i], &small, work, NULL) == 0);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    return write(1, "done\n", 5) != 5;
}
