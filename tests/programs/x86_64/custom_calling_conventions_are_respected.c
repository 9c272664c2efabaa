// Callers of these procedures keep values in registers that the usual convention gives away.
//@ build: clang-19 -O2 -fuse-ld=lld
//@ counts: complete
//@ entered: keeps_most=20 keeps_all=20 windows=20
#include "hazard.h"

APART __attribute__((preserve_most)) void keeps_most(long n) { if (n & 1) sink += n; }
APART __attribute__((preserve_all)) void keeps_all(long n) { if (n & 2) sink ^= n; }
APART __attribute__((ms_abi)) long windows(long n) { return n & 4 ? n + sink : sink++; }

static void (__attribute__((preserve_most)) *volatile most)(long) = keeps_most;
static void (__attribute__((preserve_all)) *volatile all)(long) = keeps_all;
static long (__attribute__((ms_abi)) *volatile other)(long) = windows;

APART long crowded(long a, long b, long c, long d, long e, long f) {
    long g = a * b + sink, h = c * d + sink, i = e * f + sink, j = a + sink, k = b ^ sink;
    double real = a * 0.5 + sink;
    most(a);
    all(a);
    long mixed = ((((a * b ^ c) * d ^ e) * f ^ g) * h ^ i) * j ^ k ^ sink;
    return other(a) * mixed + a + b + c + d + e + f + (long)(real * sink);
}

int main(void) {
    for (long n = 0; n < 20; n++) printf("%ld\n", crowded(n, n + 1, n * 2, 7, n ^ 5, 11));
}
