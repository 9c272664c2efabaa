#include "api.h"

#ifndef TICKS
#define TICKS 1000000
#endif

static volatile int ticks;

NOINLINE void tick(void) { ticks++; }

int main(void) {
    for (int i = 0; i < TICKS; i++) tick();
    printf("ticked\n");
    fflush(0);
    return TerminateProcess((void *)-1, 7);
}
