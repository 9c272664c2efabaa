// Loses a block, and ends while another thread waits.
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static void *wait_for_ever(void *unused) {
    for (;;) pause();
    return unused;
}

__attribute__((noipa)) static void *lose(void *unused) { return malloc(77) ? unused : &lose; }

int main(int count, char **arguments) {
    pthread_t thread;
    pthread_create(&thread, NULL, wait_for_ever, NULL);
    if (count > 1) pthread_create(&thread, NULL, lose, arguments), pthread_join(thread, NULL);
}
