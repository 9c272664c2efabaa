// Calls tick() 600,000 times, spread over threads and processes as argv[1] says.
#include <pthread.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hazard.h"

enum { TOTAL = 600000, CROWD = 300 };
static pthread_barrier_t all_here;

APART void tick(void) { sink = 1; }

static void *work(void *shares) {
    for (long i = 0; i < TOTAL / (long)shares; i++) tick();
    return NULL;
}

static void *work_together(void *shares) {
    pthread_barrier_wait(&all_here);
    return work(shares);
}

static void run_threads(long rounds, long at_once) {
    pthread_t threads[CROWD];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 17);
    pthread_barrier_init(&all_here, NULL, at_once);
    for (long round = 0; round < rounds; round++) {
        for (long i = 0; i < at_once; i++)
            CHECK(pthread_create(&threads[i], &small, work_together, (void *)(rounds * at_once)) == 0);
        for (long i = 0; i < at_once; i++) pthread_join(threads[i], NULL);
    }
}

static void *fork_and_work(void *shares) {
    pid_t child = fork();
    work(shares);
    if (child == 0) _exit(0);
    waitpid(child, NULL, 0);
    return NULL;
}

int main(int argc, char **argv) {
    const char *how = argv[1];
    if (!strcmp(how, "thread-churn")) run_threads(1000, 3);
    if (!strcmp(how, "thread-crowd")) run_threads(1, CROWD);
    if (!strcmp(how, "fork-churn"))
        for (int i = 0; i < 200; i++) fork_and_work((void *)400);
    if (!strcmp(how, "fork-in-thread")) {
        pthread_t thread;
        pthread_create(&thread, NULL, fork_and_work, (void *)4);
        fork_and_work((void *)4);
        pthread_join(thread, NULL);
    }
    if (!strcmp(how, "exec-self")) {
        work((void *)2);
        if (argc == 2) execl(argv[0], argv[0], how, "again", NULL);
    }
    if (!strcmp(how, "chdir")) {
        mkdir("elsewhere", 0777);
        CHECK(chdir("elsewhere") == 0);
        run_threads(1, 2);
    }
    if (!strcmp(how, "no-descriptors")) {
        CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0}) == 0);
        run_threads(1, 4);
    }
    // The daemon keeps its standard output, whose end tells the test that it has finished.
    if (!strcmp(how, "daemon")) {
        CHECK(daemon(0, 1) == 0);
        closefrom(3);
        if (fork()) _exit(0);
        run_threads(1, 2);
    }
    puts(how);
}
