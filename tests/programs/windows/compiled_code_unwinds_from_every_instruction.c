//@ build: gcc -O2
//@ build: gcc -O0
//@ build: clang -O2
//@ build: msvc -O2
//@ counts: exact
#include "api.h"

static volatile int seed = 7;
static long long total;

NOINLINE int leaf(int x) { return x & 1 ? 3 * x + 1 : x / 2; }
NOINLINE int recursive(int n) { return n < 2 ? n : recursive(n - 1) + leaf(recursive(n - 2)); }
NOINLINE int tail_caller(int x) { return recursive(leaf(x) & 3); }
static int (*volatile pointer)(int) = tail_caller;
NOINLINE int indirect_tail_caller(int x) { return pointer(leaf(x)); }

NOINLINE double keeps_vectors(double a, double b) {
    for (int i = 0; i < seed; i++) a = a * b + leaf(i), b -= leaf((int)b);
    return a - b;
}

NOINLINE int has_frame_pointer(int x) {
    _Alignas(64) volatile int aligned[4] = {x};
    return leaf(aligned[0]) + (int)((long long)aligned & 63);
}

NOINLINE int dispatch(int choice, int x) {
    switch (choice) {
    case 0: return leaf(x);
    case 1: x += recursive(4); // Falls through.
    case 2: return x ^ 85;
    case 3: return indirect_tail_caller(x);
    case 4: return (int)keeps_vectors(x, 0.5);
    case 5: return has_frame_pointer(x) + 1;
    default: return -1;
    }
}

static void work(void) {
    for (int i = 0; i < 2 * seed; i++) total += dispatch(i % seed, i);
}

int main(void) {
    step_through(work);
    printf("%d\n", (int)total);
    return 0;
}
