// A thread that already runs when the entry point is reached has had no chance to be set up.
//@ build: gcc -O2
//@ build[aarch64]: gcc -O2
//@ library: greeter.c
//@ entered: tick=4000000 called_early=4
#include <pthread.h>

#include "hazard.h"

static pthread_t threads[3];
static pthread_barrier_t all_here;
static int started;

APART void tick(void) { sink++; }

static void *work(void *unused) {
    pthread_barrier_wait(&all_here);
    for (int i = 0; i < 1000000; i++) tick();
    return unused;
}

APART void called_early(void) {
    if (started == 0) pthread_barrier_init(&all_here, NULL, 4);
    if (started < 3) pthread_create(&threads[started++], NULL, work, NULL);
}

int main(void) {
    work(NULL);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    printf("%d threads\n", started);
}
