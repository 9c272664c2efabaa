// At a fixed address, nothing tells these numbers from pointers to every byte of the code.
//@ build: gcc -O2 -no-pie -fno-pie
//@ build: clang-19 -O2 -no-pie -fno-pie -fuse-ld=lld
//@ build[aarch64]: gcc -O2 -no-pie -fno-pie
//@ counts: exact
//@ entered: main=1
#include "hazard.h"

APART unsigned long victim(unsigned long x) {
    for (int i = 0; i < 3; i++) x = x % 2 ? x * 0x1122334455667789 : x / 2 + 0x12345678;
    return x;
}

#define FOUR(n) (char *)victim + n, (char *)victim + n + 1, (char *)victim + n + 2, (char *)victim + n + 3
#define SIXTEEN(n) FOUR(n), FOUR(n + 4), FOUR(n + 8), FOUR(n + 12)
static char *const volatile numbers[] = {SIXTEEN(0), SIXTEEN(16), SIXTEEN(32)};

int main(void) {
    unsigned long sum = 0;
    for (unsigned i = 0; i < 48; i++) sum = sum * 31 + victim((unsigned long)numbers[i]);
    printf("%lx %lx\n", sum, victim((unsigned long)victim + 7));
}
