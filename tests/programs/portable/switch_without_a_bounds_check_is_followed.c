// Only a mask, the width of a type or a promise limits each index, and the tables are adjacent.
//@ build: gcc -O2
//@ build: gcc -O2 -no-pie -fno-pie
//@ build: clang-19 -O2 -fuse-ld=lld
//@ build[aarch64]: gcc -O2
//@ build[aarch64]: clang-19 -O2 -fuse-ld=lld
//@ counts: complete
//@ entered: masked=64 promised=64 shifted=64 with_holes=64
#include "hazard.h"

#define CASES(a, b, c, d, e, f) \
    case a: return x + sink;    \
    case b: sink = x; return 1; \
    case c: return x * x;       \
    case d: return x / 7;       \
    case e: sink ^= x; return 2; \
    case f: return x % 11;

APART unsigned masked(unsigned key, unsigned x) {
    switch (key & 7) { CASES(0, 1, 2, 3, 4, 5) case 6: return ~x; case 7: return -x; }
    return 0;
}

APART unsigned promised(unsigned key, unsigned x) {
    switch (key) { CASES(5, 4, 3, 2, 1, 0) }
    __builtin_unreachable();
}

APART unsigned shifted(unsigned char key, unsigned x) {
    switch (key >> 5) { CASES(0, 2, 4, 6, 1, 3) case 5: return ~x; case 7: return x << 3; }
    return 0;
}

// The entries for the holes point just past the procedure's end.
APART unsigned with_holes(int key, unsigned x) {
    switch (key) { CASES(-4, -2, 0, 2, 4, 6) }
    __builtin_unreachable();
}

int main(void) {
    unsigned sum = 1;
    for (int i = 0; i < 64; i++) {
        sum += masked(i, sum);
        sum += promised(i % 6, sum);
        sum += shifted(i * 4, sum);
        sum += with_holes(i % 6 * 2 - 4, sum);
    }
    printf("%u\n", sum);
}
