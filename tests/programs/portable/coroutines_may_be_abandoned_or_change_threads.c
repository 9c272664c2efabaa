// One coroutine never finishes. The other is resumed by a new thread each time.
//@ build: gcc -O2
//@ build: clang-19 -O2 -fuse-ld=lld
//@ build[aarch64]: gcc -O2
//@ counts: complete
//@ entered: body=2 give_way=9 resume=10
#include <pthread.h>
#include <ucontext.h>

#include "hazard.h"

static ucontext_t home, away[2];

APART void give_way(int self) {
    swapcontext(&away[self], &home);
    sink += self;
}

static void body(int self) {
    for (unsigned i = 0; i < 7; i++) {
        sink = sink * 3 + i;
        give_way(self);
    }
}

APART void *resume(void *which) {
    swapcontext(&home, which);
    return NULL;
}

int main(void) {
    static char stacks[2][1 << 16];
    for (int i = 0; i < 2; i++) {
        getcontext(&away[i]);
        away[i].uc_stack = (stack_t){.ss_sp = stacks[i], .ss_size = sizeof stacks[i]};
        away[i].uc_link = &home;
        makecontext(&away[i], (void (*)(void))body, 1, i);
    }
    for (int i = 0; i < 2; i++) resume(&away[0]);
    for (int i = 0; i < 8; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, resume, &away[1]);
        pthread_join(thread, NULL);
    }
    printf("%u\n", sink);
}
