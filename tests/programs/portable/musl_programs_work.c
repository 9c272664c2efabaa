// Another C library: its own start-up code, loader, threads and signal return.
//@ build: musl-gcc -O2
//@ build: musl-gcc -O2 -static
//@ entered: tick=2000002 on_signal=1
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

#include "hazard.h"

static __thread int own = 5;
static jmp_buf way_out;

APART void tick(void) { own++; }
static void on_signal(int number) { tick(); }

static void *work(void *unused) {
    for (int i = 0; i < 1000000; i++) tick();
    return (void *)(long)own;
}

__attribute__((constructor)) static void first(void) { tick(); }

int main(void) {
    pthread_t thread;
    void *result;
    signal(SIGUSR1, on_signal);
    raise(SIGUSR1);
    pthread_create(&thread, NULL, work, NULL);
    work(NULL);
    pthread_join(thread, &result);
    if (!setjmp(way_out)) longjmp(way_out, 1);
    printf("%d %ld %.3f\n", own, (long)result, strtod("2.5e-1", NULL));
}
