// Faults, and addresses that lie outside their own section. With DRIVER, it is the program that calls them.
#ifndef DRIVER
long t_divide(long left, long right) { return left / right; }
void t_trap(void) { __builtin_trap(); }

void t_break(void) {
#ifdef __x86_64__
    asm("int3");
#else
    asm("udf 0");
#endif
}

static const char *const names[] = {"one", "two"};
static volatile long counts[2] = {5, 7};
static char zeroed[2 << 20] __attribute__((aligned(256)));

// The index is folded into the address, which then lies in or near an earlier section.
#ifdef __x86_64__
#define FOLDED(array, bytes) ({ char *at; asm("lea %c1-" #bytes "(%%rip), %0" : "=r"(at) : "i"(array)); at; })
#else
#define FOLDED(array, bytes) ({ char *at; asm("adr %0, %1-" #bytes : "=r"(at) : "S"(array)); at; })
#endif

long t_folded(long index) {
    zeroed[index] = 3;
    long first = *(long *)(FOLDED(counts, 480) + 480 * index), second = FOLDED(zeroed, 256)[257 * index];
    return 100 * first + 10 * second + counts[index] + *names[index];
}

char *t_aligned(void) { return zeroed; }
#else
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>

long t_divide(long, long), t_folded(long);
void t_trap(void), t_break(void);
char *t_aligned(void);

static sigjmp_buf back;
static void leave(int signal) { siglongjmp(back, signal); }

#define SHOW(value) do { \
    int signal = sigsetjmp(back, 1); \
    if (signal) printf("%s: signal %d\n", #value, signal); else printf("%s: %ld\n", #value, (long)(value)); \
} while (0)

int main(void) {
    signal(SIGFPE, leave), signal(SIGILL, leave), signal(SIGTRAP, leave);
    SHOW(t_divide(7, 0));
    SHOW(t_divide(-0x7fffffffffffffff - 1, -1));
    SHOW((t_trap(), 0));
    SHOW((t_break(), 0));
    SHOW(t_folded(1));
    SHOW((long)t_aligned() % 256);
}
#endif
