// Code runs after a thread's procedure has returned, and after the main thread has gone.
//@ build: gcc -O2
//@ build: gcc -O2 -static
//@ build[aarch64]: gcc -O2
//@ entered: tick=1600000 at_thread_end=8
#include <pthread.h>

#include "hazard.h"

static pthread_key_t key;

APART void tick(void) { sink = 1; }

static void at_thread_end(void *unused) {
    for (int i = 0; i < 100000; i++) tick();
}

static void *work(void *early) {
    pthread_setspecific(key, &key);
    for (int i = 0; i < 100000; i++) tick();
    if (early) pthread_exit(NULL);
    return NULL;
}

int main(void) {
    pthread_key_create(&key, at_thread_end);
    for (long i = 0; i < 8; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, work, (void *)(i % 2));
        pthread_detach(thread);
    }
    puts("leaving");
    pthread_exit(NULL);
}
