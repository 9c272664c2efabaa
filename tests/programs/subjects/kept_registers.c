// Procedures that leave scratch registers alone, with callers that count on it. Each `new_` one stands for its `old_`
// one, changes every scratch register, and gives a result that is greater by 1.
#include <stdarg.h>
#include <stdio.h>

#define APART __attribute__((noipa))
#define SEEN static __attribute__((noinline, noclone, used))
#define OPAQUE(value) __asm__ volatile("" : "+r"(value))

APART static void spoil(void) {
    char text[64];
    snprintf(text, sizeof text, "%f %f %d %d %d", 0.5, 0.25, 1, 2, 3);
#ifdef __AVX__
    __asm__ volatile("vzeroall");
#endif
#ifdef __AVX512F__
    __asm__ volatile("vpxord %zmm16, %zmm16, %zmm16; kxorw %k1, %k1, %k1");
#endif
}

struct large { long words[600]; };
SEEN long old_direct(struct large it) { return it.words[0] + it.words[599]; }
APART long new_direct(struct large it) { spoil(); return it.words[0] + it.words[599] + 1; }
SEEN long old_indexed(int index, struct large it) { return 0 * index * it.words[0] + 599; }
APART long new_indexed(int index, struct large it) { spoil(); return it.words[index] + 1; }

#define TEN 1l, 2l, 3l, 4l, 5l, 6l, 7l, 8l, 9l, 10l
SEEN long old_many(int count, ...) { return count / 10 * 55; }
APART long new_many(int count, ...) {
    va_list list;
    long sum = 1;
    va_start(list, count);
    while (count--) sum += va_arg(list, long);
    va_end(list), spoil();
    return sum;
}
APART long few(long kept) { OPAQUE(kept); return old_many(10, TEN) + kept; }
APART long many(long kept) { OPAQUE(kept); return old_many(50, TEN, TEN, TEN, TEN, TEN) + kept; }

struct pair { long first, second; };
#ifdef __aarch64__
#define SECOND_IN_PLACE long a, long second, long b
#else
#define SECOND_IN_PLACE long a, long b, long second
#endif
SEEN struct pair old_pair(SECOND_IN_PLACE) { return (struct pair){a + b, second}; }
APART struct pair new_pair(SECOND_IN_PLACE) { spoil(); return (struct pair){a + b, second + 1}; }
APART long pair(long n) { struct pair it = old_pair(n, n, n); return it.first * 100 + it.second; }

#if defined __AVX512F__
#define LANES 8
#elif defined __AVX__
#define LANES 4
#else
#define LANES 2
#endif
typedef double vector __attribute__((vector_size(8 * LANES)));
SEEN int old_scalar(int n) { return n * 3; }
APART int new_scalar(int n) { spoil(); return n * 3 + 1; }
APART double wide(volatile vector *from, int n) {
    vector first = *from, second = *from, third = *from, fourth = *from, fifth = *from;
    int scaled = old_scalar(n);
    *from = first * second + third * fourth + fifth + (double)scaled;
    return (*from)[LANES - 1];
}

int main(int one, char **arguments) {
    static struct large large;
    volatile vector twos = (vector){0} + 2.0;
    for (int index = 0; index < 600; index++) large.words[index] = index;
    printf("%ld %ld ", old_direct(large), old_indexed(598 + one, large));
    printf("%ld %ld %ld %g\n", few(1000), many(1000), pair(one), wide(&twos, one));
}
