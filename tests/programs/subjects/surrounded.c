// Changes its surroundings as argv[1] says. Then it calls tick() 400,000 times, spread as argv[2] says.
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hazard.h"

void enter_sandbox(void), enter_jail(void), take_gs(void), bare_clone(int (*)(void *));
int is_gs_intact(void);

enum { TOTAL = 400000, TASKS = 4 };

APART void tick(void) { sink = 1; }

APART static int work(void *unused) {
    for (int i = 0; i < TOTAL / TASKS; i++) tick();
    return 0;
}

static void *work_in_thread(void *unused) { return (void *)(long)work(NULL); }

int main(int argc, char **argv) {
    const char *change = argv[1], *spread = argv[2];
    if (!strcmp(change, "sandbox")) enter_sandbox();
    if (!strcmp(change, "jail")) enter_jail();
    if (!strcmp(change, "gs")) take_gs();

    pthread_t threads[TASKS];
    int has_threads = !strcmp(spread, "threads"), status;
    for (int i = 1; i < TASKS; i++) {
        if (has_threads) CHECK(pthread_create(&threads[i], NULL, work_in_thread, NULL) == 0);
        if (!strcmp(spread, "forks") && fork() == 0) _exit(work(NULL));
        if (!strcmp(spread, "clones")) bare_clone(work);
    }
    work(NULL);
    for (int i = 1; i < TASKS; i++)
        CHECK(has_threads ? pthread_join(threads[i], NULL) == 0 : wait(&status) > 0 && status == 0);
    CHECK(strcmp(change, "gs") || is_gs_intact());
    return write(1, "done\n", 5) != 5;
}
