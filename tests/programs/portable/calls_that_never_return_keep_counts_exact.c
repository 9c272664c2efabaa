// Nothing marks these calls: each returns on some runs. Frames are still open at the exit.
//@ build: gcc -O2
//@ build: clang-19 -O2 -fuse-ld=lld -fno-asynchronous-unwind-tables
//@ build[aarch64]: gcc -O2
//@ build[aarch64]: clang-19 -O2 -fuse-ld=lld -fno-asynchronous-unwind-tables -fno-unwind-tables
//@ counts: complete
//@ entered: maybe_leave=12 descend=12 give_up=1 last_words=1
#include <err.h>

#include "hazard.h"

APART __attribute__((noreturn)) void give_up(int depth) { errx(0, "at depth %d", depth); }

APART void maybe_leave(int depth) {
    if (depth == 11) give_up(depth);
    sink++;
}

static void (*volatile hook)(int) = maybe_leave;

APART void descend(int depth) {
    if (depth % 2) hook(depth);
    else maybe_leave(depth);
    if (depth != 4) descend(depth + 1);
    sink += depth;
}

static void last_words(void) { printf("%u\n", sink); }

int main(void) {
    atexit(last_words);
    descend(0);
    descend(5);
    return 1;
}
