// Retpolines, 64-bit addresses, padding before entries, and checks of a callee's type.
//@ build: gcc -O2 -mindirect-branch=thunk -mfunction-return=thunk -fcf-protection=none
//@ build: gcc -O2 -mindirect-branch=thunk-inline -fcf-protection=none
//@ build: clang-19 -O2 -mretpoline -fuse-ld=lld
//@ build: gcc -O2 -mcmodel=large
//@ build: gcc -O2 -mcmodel=large -no-pie -fno-pie
//@ build: clang-19 -O2 -mcmodel=large -fuse-ld=lld
//@ build: gcc -O2 -fpatchable-function-entry=7,3
//@ build: clang-19 -O2 -fsanitize=kcfi -fuse-ld=lld
//@ build: clang-19 -O2 -fsanitize=function -fsanitize-trap=function -fuse-ld=lld
//@ entered: main=1
#include "hazard.h"

APART long twice(long n) { return n * 2 + sink; }
APART long thrice(long n) { return n * 3 + sink; }
static long (*volatile pointers[])(long) = {twice, thrice};

APART long dispatch(long n) {
    switch (n % 7) {
    case 0: return twice(n);
    case 1: return thrice(n) + 1;
    case 2: return pointers[n & 1](n);
    case 3: return pointers[n & 1](n) + 1;
    case 4: return n / 3;
    case 5: return sink++;
    }
    return -n;
}

int main(void) {
    for (long n = 0; n < 30; n++) printf("%ld\n", dispatch(n));
}
