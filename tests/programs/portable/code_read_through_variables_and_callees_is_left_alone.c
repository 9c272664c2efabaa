// Function pointers reach a load by way of a variable, of memcpy, and of a hash that is three calls deep.
//@ build: gcc -O2
//@ build: gcc -O0 -no-pie -fno-pie
//@ build: clang-19 -O2 -fuse-ld=lld
//@ build[aarch64]: gcc -O2
//@ skipped: loaded copied hashed
//@ entered: main=1 called=1
#include <string.h>

#include "hazard.h"

APART int loaded(int n) { return n * 3 + sink; }
APART int copied(int n) { return n * 5 + sink; }
APART int hashed(int n) { return n * 7 + sink; }
APART int called(int n) { return n * 9 + sink; }
static void *volatile to_load = loaded, *volatile to_copy = copied;
static int (*volatile to_call)(int) = called;
static volatile size_t size = 4;

#define BUSY sink++, sink++, sink++, sink++, sink++, sink++, sink++, sink++
APART unsigned inner(const unsigned char *bytes) { return BUSY, bytes[0] * 33 + bytes[1]; }
APART unsigned middle(const unsigned char *bytes) { return BUSY, inner(bytes) + 1; }
APART unsigned outer(const unsigned char *bytes) { return BUSY, middle(bytes) + 1; }

int main(void) {
    unsigned copy;
    memcpy(&copy, to_copy, size);
    printf("%x %x\n", copy, *(unsigned *)to_load);
    printf("%x\n", outer((void *)hashed));
    printf("%d\n", to_call(1));
}
