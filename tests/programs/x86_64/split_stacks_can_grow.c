// `__morestack` calls the byte after its return address, on a new stack.
//@ build: gcc -O2 -fsplit-stack -fuse-ld=gold
//@ build: gcc -O0 -fsplit-stack -fuse-ld=gold -no-pie
//@ build: clang-19 -O2 -fsplit-stack -fuse-ld=gold
//@ entered: descend=20001 main=1
#include "hazard.h"

APART long descend(long depth) {
    volatile char frame[1000];
    frame[depth % 1000] = depth;
    return depth ? descend(depth - 1) + frame[depth % 1000] : 0;
}

// Deeper than an ordinary stack of 8 MiB allows.
int main(void) { printf("%ld\n", descend(20000)); }
