// Emulators and sandboxes own GS, so counters cannot.
//@ build: gcc -O2
//@ build: gcc -O2 -DBY_LIBRARY
//@ entered: read_slot=2000000
#include <asm/prctl.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "hazard.h"

int arch_prctl(int, void *);
#ifndef BY_LIBRARY
#define arch_prctl(what, address) syscall(SYS_arch_prctl, what, address)
#endif

static long slots[512] = {3, 4};

APART long read_slot(long index) { return *(volatile long __seg_gs *)(index * 8) + sink; }

static void *work(void *unused) {
    long sum = 0;
    for (int i = 0; i < 1000000; i++) sum += read_slot(i % 512);
    return (void *)sum;
}

int main(void) {
    void *base, *sum;
    pthread_t thread;
    CHECK(arch_prctl(ARCH_GET_GS, &base) == 0 && base == NULL);
    CHECK(arch_prctl(ARCH_SET_GS, slots) == 0);
    pthread_create(&thread, NULL, work, NULL);
    printf("%ld\n", (long)work(NULL));
    pthread_join(thread, &sum);
    printf("%ld\n", (long)sum);
}
