// Calls that return twice or not at all: from deep frames, a callback and a signal handler.
//@ build: gcc -O2
//@ build: gcc -O2 -D_FORTIFY_SOURCE=2 -fcf-protection=full
//@ build: clang-19 -O2 -fuse-ld=lld
//@ build[aarch64]: gcc -O2
//@ counts: complete
//@ entered: descend=21 impatient=6 on_signal=6 leave_by_builtin=6
#include <setjmp.h>
#include <signal.h>

#include "hazard.h"

static sigjmp_buf way_out;
static void *builtin_way_out[5];

APART void descend(int depth) {
    if (depth == 0) siglongjmp(way_out, 1);
    if (depth > 0) descend(depth - 1);
    sink += 1000;
}

static int impatient(const void *a, const void *b) { siglongjmp(way_out, 2); }
static void on_signal(int number) { siglongjmp(way_out, 3); }
APART void leave_by_builtin(void) { __builtin_longjmp(builtin_way_out, 1); }

// The way back is a label, which another procedure jumps to.
APART void with_builtin(void) {
    if (!__builtin_setjmp(builtin_way_out)) leave_by_builtin();
    sink += 5;
}

int main(void) {
    signal(SIGUSR1, on_signal);
    for (volatile int i = 0; i < 6; i++) {
        switch (sigsetjmp(way_out, 1)) {
        case 0: descend(i); break;
        case 1: qsort((int[]){2, 1}, 2, sizeof(int), impatient); break;
        case 2: raise(SIGUSR1); break;
        default: with_builtin();
        }
    }
    printf("%u\n", sink);
}
