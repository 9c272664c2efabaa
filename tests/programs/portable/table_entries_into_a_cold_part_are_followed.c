// GCC moves the rare cases to `dispatch.cold`, which jumps back. That is no new entry.
//@ build: gcc -O2
//@ build: gcc -O2 -no-pie -fno-pie
//@ build: clang-19 -O2 -fuse-ld=lld -fbasic-block-sections=all
//@ build[aarch64]: gcc -O2 -freorder-blocks-and-partition
//@ counts: complete
//@ entered: dispatch=70 rare=30
#include "hazard.h"

APART __attribute__((cold)) void rare(unsigned x) { sink += x; }

APART unsigned dispatch(unsigned key, unsigned x) {
    switch (key) {
    case 0: x += 3; break;
    case 1: rare(x); x *= 5; break;
    case 2: x ^= sink; break;
    case 3: rare(x + 1); rare(x + 2); break;
    case 4: x /= 3; break;
    case 5: x = -x; break;
    case 7: abort();
    }
    return x + sink;
}

int main(void) {
    unsigned sum = 0;
    for (unsigned i = 0; i < 70; i++) sum += dispatch(i % 7, sum + i);
    printf("%u\n", sum);
}
