// Neither `_Fork` nor `syscall` runs the handlers of `pthread_atfork`.
//@ build: gcc -O2 -DBY_SYSCALL
//@ build: gcc -O2
//@ build[aarch64]: gcc -O2 -DBY_SYSCALL
//@ entered: tick=8000000
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hazard.h"

#ifdef BY_SYSCALL
#define _Fork() syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)
#endif

APART void tick(void) { sink = 1; }

int main(void) {
    int children = 0;
    while (children < 3 && _Fork() > 0) children++;
    for (int i = 0; i < 2000000; i++) tick();
    if (children < 3) _exit(0);
    for (int status; wait(&status) > 0;) printf("%d\n", status);
}
