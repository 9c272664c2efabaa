// These tasks share memory and thread state, and no thread library knows of them.
//@ build: gcc -O2
//@ entered: tick=4000000
#include <sched.h>
#include <signal.h>
#include <sys/wait.h>

#include "hazard.h"

APART void tick(void) { sink = 1; }

static int work(void *unused) {
    for (int i = 0; i < 1000000; i++) tick();
    return 0;
}

int main(void) {
    static _Alignas(16) char stacks[3][1 << 16];
    for (int i = 0; i < 3; i++) CHECK(clone(work, stacks[i] + sizeof stacks[i], CLONE_VM | SIGCHLD, NULL) > 0);
    work(NULL);
    for (int status; wait(&status) > 0;) printf("%d\n", status);
}
