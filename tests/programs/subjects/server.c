// For each line of input, calls tick() that many times in each of two threads, and answers.
#include <pthread.h>

#include "hazard.h"

APART void tick(void) { sink = 1; }

static void *work(void *calls) {
    for (long i = 0; i < (long)calls; i++) tick();
    return NULL;
}

int main(void) {
    for (char line[32]; fgets(line, sizeof line, stdin);) {
        pthread_t thread;
        pthread_create(&thread, NULL, work, (void *)atol(line));
        work((void *)atol(line));
        pthread_join(thread, NULL);
        puts("done");
        fflush(stdout);
    }
}
