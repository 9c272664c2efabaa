// The variables get their function pointers at run time, in other procedures than those that use them.
//@ build: gcc -O2
//@ build: gcc -O0 -no-pie -fno-pie
//@ build: clang-19 -O2 -fuse-ld=lld
//@ build[aarch64]: gcc -O2
//@ skipped: first second
//@ entered: main=1 called=1
#include "hazard.h"

APART int first(int n) { return n * 3 + sink; }
APART int second(int n) { return n * 5 + sink; }
APART int called(int n) { return n * 9 + sink; }
static const unsigned *watched;
static int (*to_call)(int);

APART void start(void) { watched = (void *)first, to_call = called; }
APART void watch(const void *code) { watched = code; }
APART void show(void) { printf("%x\n", *watched); }
APART int call(void) { return to_call(1) + 1; }

int main(void) {
    start();
    show();
    watch(second);
    show();
    printf("%d\n", call());
}
