// `__morestack` calls the byte after its return address, on a new stack.
//@ build: gcc -O2 -fsplit-stack -fuse-ld=gold
#include "hazard.h"

APART long descend(long depth) {
    volatile char frame[1000];
    frame[depth % 1000] = depth;
    return depth ? descend(depth - 1) + frame[depth % 1000] : 0;
}

// Deeper than an ordinary stack of 8 MiB allows.
int main(void) { printf("%ld\n", descend(20000)); }
