// Calls with arguments of every kind, while the caller keeps values in the registers that a callee must not change.
#include "api.h"

extern "C" IMPORTED int pick(int, int);
static volatile int one = 1;

extern "C" NOINLINE int mix(int a, double b, int c, double d, int e, int f) {
    return pick(0, a - 3) + 10 * b + 100 * c + 1000 * d + 10000 * e + 100000 * f;
}

static int results[2];

static void work() {
    for (int i = 0; i < 2 * one; i++) results[i] = mix(one, 2 * one, 3 * one, 4 * one, 5 * one, 6 * one + 10 * i);
}

int main() {
    work();
    printf("%d %d\n", results[0], results[1]);
    double kept = 1.5 * one;
    for (int choice = 4 * one; choice < 7 * one; choice += 2, kept *= 2) {
        try {
            printf("%d\n", pick(choice, 30));
        } catch (int thrown) {
            printf("caught %d with %d\n", thrown, (int)kept);
        }
    }
    return 0;
}
