// One `syscall` returns twice and another never does, with no call to show it.
//@ build: gcc -O2
//@ entered: tick=4000000 main=1
#include <sys/syscall.h>
#include <sys/wait.h>

#include "hazard.h"

static inline long system_call(long number) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(0) : "rcx", "r11", "memory");
    return number;
}

APART void tick(void) { sink = 1; }

int main(void) {
    long child = system_call(SYS_fork);
    for (int i = 0; i < 2000000; i++) tick();
    if (child == 0) system_call(SYS_exit_group);
    for (int status; wait(&status) > 0;) printf("%d\n", status);
}
