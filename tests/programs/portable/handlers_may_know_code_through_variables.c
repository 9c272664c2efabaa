// A handler forgives loads whose addresses reach its comparisons by detours.
//@ build: gcc -O2
//@ build: gcc -O0
//@ build: gcc -O2 -no-pie -fno-pie
//@ build: gcc -O0 -no-pie -fno-pie
//@ build: clang-19 -O2 -fuse-ld=lld
//@ build[aarch64]: gcc -O2
//@ skipped: by_variables by_data by_helper by_offset
//@ entered: on_fault=4 main=1
#include <signal.h>
#include <stdint.h>
#include <ucontext.h>

#include "hazard.h"

#ifdef __x86_64__
#define PROGRAM_COUNTER(context) registers[REG_RIP]
#define REGISTERS(context) greg_t *registers = (context)->uc_mcontext.gregs
#define CLEAR "xor %eax, %eax; xor %ecx, %ecx; xor %edx, %edx\n"
#define LOAD "mov (%rdi), %rax\n"
#define FAIL "mov $-1, %rax\n"
#else
#define PROGRAM_COUNTER(context) machine->pc
#define REGISTERS(context) mcontext_t *machine = &(context)->uc_mcontext
#define CLEAR "mov x1, 0\n"
#define LOAD "ldr x0, [x0]\n"
#define FAIL "mov x0, -1\n"
#endif
#define FUNCTION(name, code) \
    ".p2align 4; .type " #name ", %function\n" #name ": .cfi_startproc\n" code ".cfi_endproc; .size " #name ", . - " #name "\n"

__asm__(".text\n"
        FUNCTION(by_variables, CLEAR ".Lfirst:" LOAD ".Llast: ret\n")
        FUNCTION(by_data, CLEAR ".Lload:" LOAD "ret\n")
        FUNCTION(by_helper, CLEAR ".Lstart:" LOAD ".Lend: ret\n")
        FUNCTION(by_offset, CLEAR LOAD "ret\n")
        FUNCTION(failed, FAIL "ret\n"));

#define HIDDEN __attribute__((visibility("hidden")))
HIDDEN extern char first[] __asm__(".Lfirst"), last[] __asm__(".Llast"), load[] __asm__(".Lload");
HIDDEN extern char start[] __asm__(".Lstart"), end[] __asm__(".Lend");
HIDDEN long by_variables(long *), by_data(long *), by_helper(long *), by_offset(long *), failed(void);

static volatile uintptr_t low, high;
static char *volatile place = load;

APART int is_within(uintptr_t at, char *from, char *to) { return at >= (uintptr_t)from && at < (uintptr_t)to; }

APART void on_fault(int number, siginfo_t *details, void *context) {
    REGISTERS((ucontext_t *)context);
    uintptr_t at = PROGRAM_COUNTER(context);
    CHECK(at - (uintptr_t)by_offset < 12 || (at >= low && at < high) || at == (uintptr_t)place || is_within(at, start, end));
    PROGRAM_COUNTER(context) = (uintptr_t)failed;
}

int main(void) {
    low = (uintptr_t)first, high = (uintptr_t)last;
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    printf("%ld %ld %ld %ld\n", by_variables(NULL), by_data(NULL), by_helper(NULL), by_offset(NULL));
}
