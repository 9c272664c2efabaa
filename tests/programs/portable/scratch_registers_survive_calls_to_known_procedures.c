// With -fipa-ra, callers keep values in whichever scratch registers the callee leaves alone.
//@ build: gcc -O2 -fipa-ra
//@ build: gcc -Os -fipa-ra -no-pie -fno-pie
//@ build[aarch64]: gcc -O2 -fipa-ra
//@ counts: complete
//@ entered: crowded=20
#include "hazard.h"

static __attribute__((noinline)) long modest(long x) { return x & 1 ? x * 3 + sink : x >> 1; }
static __attribute__((noinline)) long go_between(long x) { return x & 2 ? modest(x) + 1 : modest(x + 1); }

APART long crowded(long a, long b, long c, long d, long e, long f) {
    long g = a * b, h = c * d, i = e * f, j = a ^ f, k = b ^ e, l = c - d;
    double real = a * 0.5;
    for (int round = 0; round < 5; round++) {
        a += go_between(l), b += a, c ^= b, d += c, e ^= d, f += e;
        g ^= modest(f), h += g, i ^= h, j += i, k ^= j, l = (l + k) & 0xffff;
        real += l;
    }
    return a + b + c + d + e + f + g + h + i + j + k + l + (long)real;
}

int main(void) {
    for (long n = 0; n < 20; n++) printf("%ld\n", crowded(n, n + 1, n * 2, 7, n ^ 5, 11));
}
