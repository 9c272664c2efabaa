// Calls tick() 100,000 times from two threads, and prints the size of a page.
#include <pthread.h>
#include <unistd.h>

#include "hazard.h"

APART void tick(void) { sink = 1; }

static void *work(void *unused) {
    for (int i = 0; i < 50000; i++) tick();
    return unused;
}

int main(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, NULL) == 0);
    pthread_join(thread, work(NULL));
    printf("%d\n", getpagesize());
}
