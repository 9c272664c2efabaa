// Control that goes by way of tables, pointers and signal handlers, for tools to follow.
// For each line of input it prints one line of results, or for "?" its process id.
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef __clang__
#define APART __attribute__((weak))
#else
#define APART __attribute__((noipa))
#endif

APART long one(void) { return 1; }
APART long two(void) { return 2; }
APART void *never(size_t size) { return NULL; }
long (*const volatile table[])(void) = {one, two, one};
long (*const constant_table[])(void) = {two, one};
void *(*allocate)(size_t) = malloc, *(*replaced)(size_t) = malloc;

APART long visit(long (*callback)(void)) { return callback != NULL; }

static sigjmp_buf out;
static volatile int leaves;

static void on_signal(int number) {
    visit(NULL);
    if (leaves) siglongjmp(out, 1);
}

static long interrupt(void) { return raise(SIGUSR1); }

// A probe on visit() calls the callback, so the handler interrupts the probe.
static void visit_under_signals(void) {
    char stack[1 << 16];  // above the probe's frame
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    for (volatile int round = 0; round < 4; round++) {
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = round & 1 ? SA_ONSTACK : 0}, NULL);
        leaves = round & 2;
        if (!sigsetjmp(out, 1)) visit(interrupt);
        visit(NULL);
    }
    sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
}

int main(void) {
    static char buffers[2][256];  // so that stdio allocates nothing
    setvbuf(stdin, buffers[0], _IOFBF, 256);
    setvbuf(stdout, buffers[1], _IOLBF, 256);
    replaced = never;
    for (char line[16]; fgets(line, sizeof line, stdin);) {
        if (line[0] == '?') {
            printf("%d\n", getpid());
            continue;
        }
        visit_under_signals();
        volatile int last = 1;
        int first = allocate(1) != NULL, second = allocate(1) != NULL, third = replaced(1) != NULL;
        printf("tables=%ld%ld%ld%ld allocated=%d%d%d same=%d\n", table[0](), table[1](), table[2](),
               constant_table[last](), first, second, third, allocate == malloc);
    }
}
