// Profilers and cancellation stop a thread anywhere: inside a probe, or on the jump at an entry.
//@ build: gcc -O2
//@ build: gcc -O0 -no-pie -fno-pie
//@ build: clang-19 -O2 -fuse-ld=lld
//@ moved: varied_work by_pointer leaf
#include <execinfo.h>

#include "single_step.h"

static void *in_main;
static int steps, lost;

static void on_step(const greg_t *registers) {
    void *frames[32];
    if (!stepping) return;
    int count = backtrace(frames, 32);
    while (count && frames[count - 1] != in_main) count--;
    steps++, lost += count == 0;
}

APART long marked(void) {
    in_main = __builtin_return_address(0);
    return step_through(varied_work, 30) + sink;
}

int main(void) {
    // The first backtrace loads the unwinder, which a handler must not do.
    backtrace((void *[1]){0}, 1);
    printf("%ld\n", marked());
    CHECK(steps > 300);
    CHECK(lost == 0);
}
