// Calls tick() four million times, from four threads in each of two processes. Ends as argv[1] says.
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hazard.h"

enum { WORKERS = 4, CALLS = 500000 };

APART void tick(void) { sink = 1; }

static void *work(void *unused) {
    for (int i = 0; i < CALLS; i++) tick();
    return unused;
}

int main(int argc, char **argv) {
    pid_t child = fork();
    pthread_t workers[WORKERS];
    for (int i = 0; i < WORKERS; i++) pthread_create(&workers[i], NULL, work, NULL);
    for (int i = 0; i < WORKERS; i++) pthread_join(workers[i], NULL);
    if (child == 0) _exit(0);
    waitpid(child, NULL, 0);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (!strcmp(argv[1], "_exit")) _exit(4);
    if (!strcmp(argv[1], "abort")) abort();
    if (!strcmp(argv[1], "crash")) *(volatile int *)NULL = 0;
    if (!strcmp(argv[1], "kill")) raise(SIGKILL);
    if (!strcmp(argv[1], "exec")) execl("/bin/true", "true", NULL);
    return 3;
}
