// Has much memory, and measures its own pauses. It answers each line of its standard input.
//   heavy MIB
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static atomic_long longest_gap;
char *heap, *secret, *desert;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

__attribute__((noinline)) void *heartbeat(void *unused) {
    for (long before = now(), after;; before = after) {
        usleep(100);
        if ((after = now()) - before > longest_gap) longest_gap = after - before;
    }
    return unused;
}

static char *pages(size_t size, int sharing) {
    return mmap(NULL, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

int main(int, char **argv) {
    size_t size = (size_t)atoi(argv[1]) << 20;
    heap = memset(malloc(size), 0x5a, size);
    sprintf(heap + size / 2, "needle-%d", getpid());
#ifndef PLAIN
    // Zeros that were written, and memory that is hardly used, take no room in a dump.
    explicit_bzero(pages(16 << 20, MAP_PRIVATE), 16 << 20);
    sprintf((desert = pages(4L << 30, MAP_PRIVATE)) + (3L << 30), "oasis-%d", getpid());
    sprintf(pages(1L << 30, MAP_SHARED) + (1 << 29), "island-%d", getpid());
    madvise(secret = pages(4096, MAP_PRIVATE), 4096, MADV_DONTDUMP);
    sprintf(secret, "secret-%d", getpid());
#endif
    pthread_t thread;
    pthread_create(&thread, NULL, heartbeat, NULL);
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (char line[16]; fgets(line, sizeof line, stdin);) {
        long began = now();
        if (!strcmp(line, "fork\n")) {
            if (!fork()) _exit(0);
            printf("%ld\n", now() - began);
            wait(NULL);
        } else if (!strcmp(line, "gap\n")) {
            usleep(10000);
            printf("%ld\n", atomic_exchange(&longest_gap, 0));
        } else {
            printf("%d\n", getpid());
        }
    }
}
