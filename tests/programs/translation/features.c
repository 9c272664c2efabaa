// What compilers do beyond arithmetic. With -DDRIVER, the program that calls it, and that it calls back.
#include <alloca.h>
#include <complex.h>
#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unwind.h>

struct pair { long first, second; };
struct point { float x, y, z; };
struct mixed { double weight; int count; };
struct box { double low, high, left, right; };
struct record { char name[37]; long id; short ranks[5]; };
struct page { long words[80]; };

long t_many(long a, int b, signed char c, long d, long e, long f, unsigned short g, long h, int i, long j, long k);
double t_spilled(int n, double a, float b, double c, double d, double e, double f, double g, double h, float i, double j, long k);
struct pair t_pair(long a, long b, long c, long d, long e, struct pair p, long f);
struct point t_point(struct point p, float scale);
struct mixed t_mixed(struct mixed m, bool doubles);
struct box t_box(struct box b, int shift);
struct record t_record(int step, struct record r);
__int128 t_wide(int a, __int128 b, __int128 c);
float complex t_complex(float complex z);
long t_variadic(int count, ...);
int t_print(char *to, long a, double x);
long t_callback(long (*visit)(long, long, long, long, long, long, long, long, long, double), long seed);
void t_sort(int *values, int count);
long t_dynamic(int count);
long t_aligned(int seed);
long t_tables(unsigned choice, long value);
long t_threaded(const unsigned char *code);
long t_switch(int choice, long value);
long t_parity(unsigned long count);
long t_copy(struct page *to, const struct page *from);
long t_bits(unsigned long a, unsigned b);
long t_overflow(long a, long b);
double t_convert(double x, unsigned long n);
long t_state(void);
int t_error(const char *text);
void t_count(atomic_long *sum, atomic_uchar *small, atomic_int *lock, long *guarded);
long t_depth(int levels, long (*leaf)(void));
extern long driver_variable;

#ifndef DRIVER
#define APART __attribute__((noinline))

long t_many(long a, int b, signed char c, long d, long e, long f, unsigned short g, long h, int i, long j, long k) {
    return a + 3 * b + 5 * c + 7 * d + 11 * e + 13 * f + 17 * g + 19 * h + 23L * i + 29 * j + 31 * k;
}

double t_spilled(int n, double a, float b, double c, double d, double e, double f, double g, double h, float i, double j, long k) {
    return n + a * 2 + b * 3 + c * 4 + d * 5 + e * 6 + f * 7 + g * 8 + h * 9 + i * 10 + j * 11 + t_many(k, n, 1, 2, 3, 4, 5, 6, 7, 8, k);
}

struct pair t_pair(long a, long b, long c, long d, long e, struct pair p, long f) {
    return (struct pair){p.second + a + b + c, p.first * f - d - e};
}

struct point t_point(struct point p, float scale) { return (struct point){p.z * scale, p.x + scale, p.y - scale}; }
struct mixed t_mixed(struct mixed m, bool doubles) { return (struct mixed){m.weight / 3, doubles ? m.count * 2 : m.count}; }
struct box t_box(struct box b, int shift) { return (struct box){b.right + shift, b.low, b.high, b.left - shift}; }
__int128 t_wide(int a, __int128 b, __int128 c) { return b * a + (c >> (a & 127)) + b / (c | 1) + (b < c); }
float complex t_complex(float complex z) { return __builtin_complex(cimagf(z) + 1, crealf(z) * 2); }

APART static long weigh(const struct record *r) { return r->id + r->ranks[r->id & 3] + (long)strlen(r->name); }
APART static long by_value(struct page page, int index) { return page.words[index] + page.words[79]; }

struct record t_record(int step, struct record r) {
    r.id += weigh(&r);
    r.ranks[step % 5] = (short)step;
    r.name[step % 7] = 'x';
    return r;
}

APART static long sum_of(int count, va_list list) {
    long sum = 0;
    while (count--) sum = sum * 3 + (count & 1 ? (long)va_arg(list, double) : va_arg(list, long));
    return sum;
}

long t_variadic(int count, ...) {
    va_list list;
    va_start(list, count);
    long sum = sum_of(count, list);
    va_end(list);
    return sum;
}

int t_print(char *to, long a, double x) {
    long own = t_variadic(14, 1.0, a, 2.0, a + 1, x, 3L, 4.0, 5L, 6.0, 7L, 8.0, 9L, 10.0, a);
    return snprintf(to, 200, "%ld %s %.3f %d %d %d %ld %g %d %d %ld", a, "text", x, 1, 2, 3, own, x * 2, 4, 5, driver_variable);
}

long t_callback(long (*visit)(long, long, long, long, long, long, long, long, long, double), long seed) {
    return visit(visit(seed, 1, 2, 3, 4, 5, 6, 7, 8, 0.5), 9, 8, 7, 6, 5, 4, 3, seed, 1.5) + 1;
}

static int descending(const void *a, const void *b) { return (*(int *)a < *(int *)b) - (*(int *)a > *(int *)b); }
void t_sort(int *values, int count) { qsort(values, count, sizeof *values, descending); }

APART static long fill(long *words, int count) {
    for (int i = 0; i < count; i++) words[i] = i * 7L + count;
    return words[count / 2];
}

long t_dynamic(int count) {
    long sum = 0, *kept = alloca(count * sizeof(long));
    fill(kept, count);
    for (int size = 1; size <= count; size += 3) {
        long words[size];
        sum += fill(words, size) + t_many(words[0], size, 1, 2, 3, 4, 5, 6, 7, words[size - 1], kept[size - 1]);
    }
    return sum;
}

long t_aligned(int seed) {
    _Alignas(128) long words[20];
    long *volatile seen = words;
    return fill(words, 1 + seed % 20) + (long)((uintptr_t)seen % 128);
}

static long twice(long value) { return value * 2; }
static long halve(long value) { return value / 2; }
static long (*const steps[])(long) = {twice, halve, labs};
static const char *names[] = {"zero", "one", "three"};
long t_tables(unsigned choice, long value) { return steps[choice % 3](value + (long)strlen(names[choice / 3 % 3])); }

long t_threaded(const unsigned char *code) {
    static const void *const labels[] = {&&stop, &&add, &&multiply, &&negate};
    long value = 1;
    goto *labels[*code++ & 3];
add: value += 5; goto *labels[*code++ & 3];
multiply: value *= 3; goto *labels[*code++ & 3];
negate: value = -value; goto *labels[*code++ & 3];
stop: return value;
}

long t_switch(int choice, long value) {
#define CASES(n) case n: value += fill(&value, 1) * n; case n + 1: return value ^ n; case n + 2: value *= n; break;
    switch (choice) { CASES(-3) CASES(0) CASES(3) CASES(6) CASES(10) CASES(13) CASES(16) CASES(19) CASES(22) CASES(25) }
    switch (value & 31) { CASES(1) CASES(4) CASES(7) CASES(10) CASES(13) CASES(16) CASES(19) CASES(22) CASES(25) }
    return value;
}

APART static long is_odd(unsigned long count);
APART static long is_even(unsigned long count) { return count ? is_odd(count - 1) : 1; }
APART static long is_odd(unsigned long count) { return count ? is_even(count - 1) : 0; }
// Where the compiler made jumps of these calls, no stack could hold them as calls.
long t_parity(unsigned long count) { return is_even(count); }

long t_copy(struct page *to, const struct page *from) {
    struct page local = {0};
    struct record cleared = {.id = from->words[1] & 0xffff};
    local.words[from->words[0] & 63] = 5;
    *to = *from;
    to->words[3] = by_value(local, from->words[2] & 63) + by_value(*from, 7);
    return weigh(&cleared);
}

long t_bits(unsigned long a, unsigned b) {
    struct { unsigned low : 3; signed middle : 11; unsigned long high : 37; } volatile fields = {b, (int)b >> 3, a};
    unsigned char byte = (unsigned char)b;
    fields.middle += fields.low;
    return __builtin_popcountl(a) + __builtin_parity(b) * 100 + __builtin_ctzl(a | 1ul << 63) * 1000 + __builtin_ffs(b) * 100000L
         + __builtin_bswap16(b) + (unsigned char)(byte << 3 | byte >> 5) + fields.middle + fields.high + (byte / (byte % 7 + 1))
         + (a << (b & 63) | a >> (-b & 63)) + __builtin_clrsbl(a);
}

long t_overflow(long a, long b) {
    long sum, product;
    unsigned narrow;
    short tiny;
    return __builtin_add_overflow(a, b, &sum) + 2 * __builtin_mul_overflow(a, b, &product)
         + 4 * __builtin_mul_overflow((unsigned)a, (unsigned)b, &narrow) + 8 * __builtin_sub_overflow((short)a, (short)b, &tiny)
         + 16 * ((sum ^ product ^ narrow ^ tiny) & 0xffffff) + (a > 3 && b < 9 && a != b);
}

double t_convert(double x, unsigned long n) {
    return (double)n + (float)n + (double)(unsigned long)fabs(x) + (unsigned)fabs(x) + floor(x) + round(x) + fmin(x, 2) + copysign(3, x)
         + sqrt(fabs(x)) + (x != x) + (x <= 1 ? x : -x) + ldexp(x, 3) + (double)lround(x);
}

long t_state(void) {
    static long calls, history[300], *cursor = &history[7], step = 3;
    *cursor++ = calls += step++;
    return history[7] + cursor[-1];
}

int t_error(const char *text) {
    errno = 0;
    return strtol(text, NULL, 10) > 0 ? errno : fputs("", stdout) < 0;
}

void t_count(atomic_long *sum, atomic_uchar *small, atomic_int *lock, long *guarded) {
    for (int i = 0; i < 20000; i++) {
        atomic_fetch_add(sum, 3);
        atomic_fetch_xor_explicit(small, (unsigned char)i, memory_order_relaxed);
        for (long old = atomic_load(sum); !atomic_compare_exchange_weak(sum, &old, old + 1);) {}
        while (atomic_exchange_explicit(lock, 1, memory_order_acquire)) sched_yield();
        ++*guarded;
        atomic_store_explicit(lock, 0, memory_order_release);
    }
    atomic_thread_fence(memory_order_seq_cst);
}

long t_depth(int levels, long (*leaf)(void)) {
    static long (*volatile again)(int, long (*)(void)) = t_depth;
    volatile long room[levels + 1];
    room[levels] = levels ? again(levels - 1, leaf) : leaf();
    return room[levels];
}
#else
long driver_variable = 77;
static uint64_t state = 88172645463325252u;
static long draw(void) {
    state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    return (long)state >> (state % 3 ? state >> 58 : 0);
}

static long visit(long a, long b, long c, long d, long e, long f, long g, long h, long i, double x) {
    return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i + (long)(x * 10);
}

static atomic_long sum;
static atomic_uchar small;
static atomic_int lock;
static long guarded;
static void *count(void *unused) {
    t_count(&sum, &small, &lock, &guarded);
    return unused;
}

int main(void);
static _Unwind_Reason_Code look_for_main(struct _Unwind_Context *context, void *is_found) {
    *(long *)is_found |= _Unwind_GetRegionStart(context) == (uintptr_t)main;
    return _URC_NO_REASON;
}

static long unwinds_to_main(void) {
    long is_found = 0;
    _Unwind_Backtrace(look_for_main, &is_found);
    return is_found;
}

int main(void) {
    for (int round = 0; round < 60; round++) {
        long a = draw(), b = draw(), c = draw();
        double x = (double)(a % 100000) / 64;
        char text[200];
        printf("many %ld %a\n", t_many(a, b, c, 1, 2, 3, a, b, c, a, b), t_spilled(round, x, 1, 2, 3, 4, 5, 6, x, 8.5f, -x, b % 1000));
        struct pair pair = t_pair(1, 2, 3, 4, 5, (struct pair){a, b}, c);
        struct point point = t_point((struct point){x, 2, 3}, round);
        struct mixed mixed = t_mixed((struct mixed){x, b % 999}, round & 1);
        struct box box = t_box((struct box){x, 2, 3, 4}, round);
        struct record record = t_record(round, (struct record){"a name of some length", a % 9999, {1, 2, 3, 4, 5}});
        __int128 wide = t_wide(round * 3, (__int128)a << 50 ^ b, (__int128)b << round ^ c);
        float complex z = t_complex(__builtin_complex((float)x, (float)round));
        printf("structures %ld %ld %a %a %a %a %d %a %a %a %a %s %ld %d %lx %lx %a %a\n", pair.first, pair.second, point.x, point.y,
               point.z, mixed.weight, mixed.count, box.low, box.high, box.left, box.right, record.name, record.id,
               record.ranks[round % 5], (long)(wide >> 64), (long)wide, crealf(z), cimagf(z));
        int length = t_print(text, a, x), values[9];
        printf("variadic %ld %d %s\n", t_variadic(16, x, a, 1.0, b, 2.0, c, 3.0, 4L, 5.0, 6L, 7.0, 8L, 9.0, 10L, x, a), length, text);
        for (int i = 0; i < 9; i++) values[i] = (int)draw();
        t_sort(values, 9);
        printf("calls %ld %d %d %ld\n", t_callback(visit, a), values[0], values[5], t_tables(round, a));
        printf("frames %ld %ld\n", t_dynamic(round + 1), t_aligned(round));
        unsigned char code[12] = {0};
        for (int i = 0; i < 11; i++) code[i] = 1 + (unsigned long)draw() % 3;
        printf("jumps %ld %ld\n", t_threaded(code), t_switch(round / 2 - 4, a));
        struct page from, to;
        for (int i = 0; i < 80; i++) from.words[i] = draw();
        long weight = t_copy(&to, &from);
        printf("copies %ld %ld %ld\n", weight, to.words[3], to.words[round + 19]);
        printf("scalars %ld %ld %a %ld\n", t_bits(a, b), t_overflow(a, b), t_convert(x, a), t_state());
    }
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, count, NULL);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    printf("atomics %ld %d %ld\n", (long)sum, (int)small, guarded);
    printf("errors %d %d\n", t_error("99999999999999999999"), t_error("-1"));
    printf("stack %ld %ld\n", t_parity(PARITY), t_depth(5, unwinds_to_main));
}
#endif
