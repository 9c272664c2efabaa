// Small procedures for tools to change. For each line of input it prints one line of their results,
// or for "?" its process id and the address of price().
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef __clang__
#define APART __attribute__((weak))
#else
#define APART __attribute__((noipa))
#endif
char greeting[] = "hello";

APART long eight(long a, long b, long c, long d, long e, long f, long g, long h, long i) {
    return a + b + c + d + e + f + 10 * g + 100 * h + 1000 * i;
}
APART double scale(double value, long times) { return value * times; }
APART long price(long quantity) { return quantity * 1234 + 5; }
APART long discount(long quantity) { return quantity - 1; }
APART long quote(long quantity) { return price(quantity + 1); }
APART void fill(volatile int *cells, int count) {
    for (int i = 0; i < count; i++) cells[i] = i;
}
APART long visit(long (*callback)(void)) { return callback != NULL; }
APART long again(void) { return visit(NULL) + 1; }

// The compiler sees what `lean` leaves alone, and keeps values there across the call.
static __attribute__((noinline)) long lean(long x) { return x + 1; }
APART long keeper(long a, long b, long c, double d) { return lean(a) + b * c + (long)d; }
APART long hungry(long x) {
    char text[32];
    snprintf(text, sizeof text, "%ld %.1f", x + 2, 0.5);
    return atol(text);
}

int main(void) {
    static int cells[250];
    static char buffers[2][256];  // so that stdio allocates nothing
    setvbuf(stdin, buffers[0], _IOFBF, 256);
    setvbuf(stdout, buffers[1], _IOLBF, 256);
    for (char line[16]; fgets(line, sizeof line, stdin);) {
        if (line[0] == '?') {
            printf("%d %lu\n", getpid(), (unsigned long)price);
            continue;
        }
        int failed = 0;
        for (int i = 1; i <= 6; i++) {
            void *volatile block = malloc(i % 2 ? 1000 : 100000);
            if (!block) failed = i;
            free(block);
        }
        fill(cells, 250);
        errno = 77;
        close(open("/dev/null", O_RDONLY));
        int error = errno;
        long sum = eight(1, 1, 1, 1, 1, 1, 2, 3, 4), priced = price(3), quoted = quote(0), visited = visit(again);
        long kept = keeper(1, 20, 30, 4000.0);
        printf("%s eight=%ld scale=%.1f price=%ld quote=%ld discount=%ld visit=%ld keeper=%ld failed=%d errno=%d\n",
               greeting, sum, scale(2.5, 3), priced, quoted, discount(10), visited, kept, failed, error);
    }
}
