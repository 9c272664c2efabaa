// musl, and glibc from 2.41 on, cancel a thread only if the signal found it between two labels.
//@ build: musl-gcc -O2 -static
//@ build: trixie:gcc -O2 -static
//@ build: sid:gcc -O2 -static-pie
//@ entered: reader=1
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "hazard.h"

static int ends[2];
static volatile long reader_id;

APART void *reader(void *unused) {
    char byte;
    reader_id = syscall(SYS_gettid);
    sink = read(ends[0], &byte, 1);
    return unused;
}

static int is_reading(void) {
    char path[64], call[8] = "";
    sprintf(path, "/proc/self/task/%ld/syscall", reader_id);
    int file = open(path, O_RDONLY);
    sink = read(file, call, sizeof call - 1);
    close(file);
    return call[0] >= '0' && call[0] <= '9' && atoi(call) == SYS_read;
}

int main(void) {
    pthread_t thread;
    void *result;
    // A thread that misses its cancellation waits for ever.
    alarm(60);
    CHECK(pipe(ends) == 0 && pthread_create(&thread, NULL, reader, NULL) == 0);
    while (!is_reading()) sched_yield();
    pthread_cancel(thread);
    pthread_join(thread, &result);
    CHECK(result == PTHREAD_CANCELED);
    puts("cancelled");
}
