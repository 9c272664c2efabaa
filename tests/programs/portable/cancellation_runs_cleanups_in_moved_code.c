// With -fexceptions the cleanups are landing pads; without, they are reached by longjmp.
//@ build: gcc -O2 -fexceptions
//@ build: gcc -O2
//@ build: gcc -O2 -fexceptions -static
//@ build: clang-19 -O2 -fexceptions -fuse-ld=lld
//@ build[aarch64]: gcc -O2 -fexceptions
//@ entered: clean_up=4 block=4
#include <pthread.h>
#include <unistd.h>

#include "hazard.h"

APART void clean_up(void *depth) { printf("cleaned %ld\n", (long)depth); }

APART void *block(void *depth) {
    pthread_cleanup_push(clean_up, depth);
    if (depth) block((char *)depth - 1);
    else pause();
    pthread_cleanup_pop(0);
    return NULL;
}

int main(void) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, block, (void *)3);
    pthread_cancel(thread);
    pthread_join(thread, &result);
    CHECK(result == PTHREAD_CANCELED);
}
