// Loses nothing, and lays out one part of its heap as no known glibc does.
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static size_t *kept;

static void *allocate(void *unused) { return malloc(100); }

static void fill_cache(void) {
    void *blocks[6];
    for (int index = 0; index < 6; index++) blocks[index] = malloc(100);
    for (int index = 0; index < 6; index++) free(blocks[index]), blocks[index] = NULL;
}

int main(int count, char **words) {
    // The first block of the heap is the main thread's cache.
    size_t *first = sbrk(0);
    kept = malloc(1 << 20);
    if (!strcmp(words[1], "large")) kept[-1] -= 64;
    if (!strcmp(words[1], "first")) first[0] = first[1], first[1] = 0;
    if (!strcmp(words[1], "arena")) {
        pthread_t thread;
        static void *block;
        pthread_create(&thread, NULL, allocate, NULL);
        pthread_join(thread, &block);
        memmove((char *)((size_t)block & -(64ul << 20)) + 8, (char *)((size_t)block & -(64ul << 20)), 24);
        *(size_t *)((size_t)block & -(64ul << 20)) = 0;
    }
    if (!strcmp(words[1], "cache")) fill_cache(), memmove(first + 3, first + 2, 600);
    creat("ready", 0666);
    pause();
}
