// Every way that ordinary C leaves straight-line code, through every kind of compiler output.
//@ build: gcc -O0
//@ build: gcc -O2
//@ build: gcc -Os -no-pie -fno-pie
//@ build: gcc -O3 -fcf-protection=full -fno-plt -Wl,-z,now
//@ build: gcc -O2 -fno-asynchronous-unwind-tables -Wl,-z,pack-relative-relocs
//@ build: gcc -O2 -fno-asynchronous-unwind-tables -no-pie -fno-pie
//@ build: gcc -O2 -fuse-ld=gold -fstack-protector-all -fstack-clash-protection
//@ build: clang-19 -O0 -no-pie -fno-pie
//@ build: clang-19 -O2 -fuse-ld=lld
//@ build: clang-19 -Oz -fuse-ld=lld -fno-asynchronous-unwind-tables
//@ build[aarch64]: gcc -O0
//@ build[aarch64]: gcc -O2
//@ build[aarch64]: gcc -Os -no-pie -fno-pie
//@ build[aarch64]: gcc -O2 -fno-asynchronous-unwind-tables -fno-unwind-tables
//@ build[aarch64]: clang-19 -O2 -fuse-ld=lld
//@ build[aarch64]: clang-19 -Oz -fuse-ld=lld
//@ counts: complete
//@ entered: main=1 dense=300 unchecked=300 threaded=300 relative=300 on_signal=4 coroutine=1
//@ entered[symbols]: never_called=0
#include <alloca.h>
#include <errno.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#include "hazard.h"

static volatile unsigned rounds = 300;
static __thread unsigned per_thread = 7;

APART unsigned dense(unsigned key, unsigned x) {
    switch (key) {
    case 3: x += 11; /* fall through */
    case 4: return x * 3;
    case 5: sink = x; return x ^ 0x55;
    case 6: return x >> 3;
    case 7: return x / 7 + sink;
    case 9:
        switch (x % 6) {
        case 0: return x + sink;
        case 1: return x - 9;
        case 2: sink++; return ~x;
        case 3: return x << 2;
        case 4: return x * x;
        }
        return 1;
    case 10: return x % 13;
    default: return x + 1;
    }
}

// The table has no bounds check in front of it.
APART unsigned unchecked(unsigned key, unsigned x) {
    switch (key) {
    case 0: return x + 3;
    case 1: sink ^= x; return x * 5;
    case 2: return x ^ sink;
    case 3: return x >> 1;
    case 4: return x / 3;
    case 5: return -x;
    default: __builtin_unreachable();
    }
}

// Label addresses travel through memory before they are used.
APART unsigned threaded(const unsigned char *code, unsigned length) {
    static const void *const labels[] = {&&add, &&twice, &&flip, &&end};
    const void *volatile compiled[16];
    unsigned pc = 0, acc = 1;
    for (unsigned i = 0; i < length; i++) compiled[i] = labels[code[i]];
    goto *compiled[pc++];
add: acc += 17; goto *compiled[pc++];
twice: acc *= 2; goto *compiled[pc++];
flip: acc ^= 0xf0f; goto *compiled[pc++];
end: return acc;
}

// Label differences leave no relocation behind.
APART unsigned relative(const unsigned char *code) {
    static const int offsets[] = {&&add - &&add, &&twice - &&add, &&flip - &&add, &&end - &&add};
    unsigned acc = 2;
    goto *(&&add + offsets[*code++]);
add: acc += 19; goto *(&&add + offsets[*code++]);
twice: acc *= 3; goto *(&&add + offsets[*code++]);
flip: acc ^= 0xabc; goto *(&&add + offsets[*code++]);
end: return acc;
}

APART static unsigned odd(unsigned n);
APART static unsigned even(unsigned n) { return n ? odd(n - 1) : 1; }
APART static unsigned odd(unsigned n) { return n ? even(n - 1) : 0; }
static unsigned (*volatile parity[])(unsigned) = {even, odd};
APART static unsigned tail(unsigned n) { return parity[n & 1](n); }

static int ascending(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

static jmp_buf way_out;
APART __attribute__((noreturn)) static void leave(unsigned n) { longjmp(way_out, n + 1); }
APART static unsigned descend(unsigned n) {
    if (n > 6) leave(n);
    sink += descend(n + 1);
    return sink;
}

APART __attribute__((cold)) static void rare(unsigned n) { sink += n; }
APART static unsigned split(unsigned n) {
    if (n % 97 == 0) { rare(n); rare(n * 2); return sink; }
    return n + per_thread++;
}

APART static double mean(int count, ...) {
    va_list list;
    va_start(list, count);
    volatile double *kept = alloca(count * sizeof *kept);
    double sum = 0;
    for (int i = 0; i < count; i++) sum += kept[i] = va_arg(list, double);
    va_end(list);
    return sum / count;
}

static unsigned chosen_body(unsigned x) { return x * 9 + 1; }
__attribute__((used)) static unsigned (*choose(void))(unsigned) { return chosen_body; }
unsigned chosen(unsigned) __attribute__((ifunc("choose")));

APART void never_called(unsigned n) {
    sink += 1;
    sink *= n;
    sink ^= 3;
    sink -= n;
    sink |= 5;
    sink /= n;
    sink += 7;
    sink %= n;
}

static void on_signal(int number) { sink += number; }

static ucontext_t home, away;
static void coroutine(void) {
    for (unsigned i = 0; i < 5; i++) { sink += i; swapcontext(&away, &home); }
}

__attribute__((constructor)) static void first(void) { puts("constructor"); }
__attribute__((destructor)) static void last(void) { puts("destructor"); }
static void at_exit(void) { puts("atexit"); }

int main(void) {
    static const unsigned char code[] = {0, 1, 1, 2, 0, 2, 1, 3};
    static char stacks[2][1 << 16];
    unsigned sum = 0;
    printf("errno at start %d\n", errno);
    atexit(at_exit);
    for (unsigned i = 0; i < rounds; i++)
        sum = sum * 31 + dense(i % 13, sum + i) + unchecked(i % 6, sum) + threaded(code + i % 7, 8 - i % 7) +
              relative(code + i % 5) + tail(i % 20) + split(i) + chosen(i);
    printf("tables %u\n", sum);
    printf("identity %d %d\n", parity[0] == even, parity[1] == even);

    int values[50];
    for (int i = 0; i < 50; i++) values[i] = (i * 7919) % 101;
    qsort(values, 50, sizeof *values, ascending);
    printf("callback %d %d\n", values[3], values[47]);

    for (volatile unsigned i = 0; i < 9; i++)
        if (!setjmp(way_out)) descend(i);
    printf("varargs %.3f\n", mean(4, 1.5, 2.25, -3.0, 10.0));

    sigaltstack(&(stack_t){.ss_sp = stacks[0], .ss_size = sizeof stacks[0]}, NULL);
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, kept;
    sigaction(SIGUSR1, &action, NULL);
    for (int i = 0; i < 4; i++) raise(SIGUSR1);
    sigaction(SIGUSR1, NULL, &kept);
    printf("handler %d\n", kept.sa_handler == on_signal);

    getcontext(&away);
    away.uc_stack = (stack_t){.ss_sp = stacks[1], .ss_size = sizeof stacks[1]};
    away.uc_link = &home;
    makecontext(&away, coroutine, 0);
    for (volatile int i = 0; i < 6; i++) swapcontext(&home, &away);
    printf("sink %u\n", sink);
}
