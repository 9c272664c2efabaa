// The kernel knows the sequence by its addresses: a signal inside must divert it to the abort label.
//@ build: gcc -O2
//@ build: gcc -O2 -static
//@ build: clang-19 -O2 -fuse-ld=lld
//@ skipped: load_in_sequence
//@ entered: on_fault=1
#include <signal.h>
#include <sys/rseq.h>

#include "hazard.h"

APART int load_in_sequence(struct rseq *area, int *source) {
    int result;
    __asm__ volatile(".pushsection __rseq_cs, \"aw\"; .balign 32\n"
                     "0: .long 0, 0; .quad 1f, 2f - 1f, 3f; .popsection\n"
                     "lea 0b(%%rip), %%rax; mov %%rax, %1\n"
                     "1: mov (%2), %0; test %0, %0; jns 2f; neg %0\n"
                     "2: jmp 4f\n"
                     ".byte 0x0f, 0xb9, 0x3d; .long 0x53053053\n"
                     "3: mov $-1, %0\n"
                     "4:"
                     : "=&r"(result), "=m"(area->rseq_cs) : "r"(source) : "rax", "cc", "memory");
    return result;
}

static void on_fault(int number) { sink++; }

int main(void) {
    struct rseq *area = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
    CHECK(__rseq_size > 0);
    // The handler is reset, so a load that is retried instead of aborted kills the program.
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_fault, .sa_flags = SA_RESETHAND}, NULL);
    CHECK(load_in_sequence(area, NULL) == -1);
    int result;
    do result = load_in_sequence(area, &(int){-7});
    while (result == -1);
    printf("%d\n", result);
}
