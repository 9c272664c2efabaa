// A restartable sequence for AArch64. It needs a real kernel: qemu-user has no rseq.
#include <signal.h>
#include <sys/rseq.h>

#include "hazard.h"

APART int load_in_sequence(struct rseq *area, int *source) {
    int result;
    __asm__ volatile(".pushsection __rseq_cs, \"aw\"; .balign 32\n"
                     "0: .long 0, 0; .quad 1f, 2f - 1f, 3f; .popsection\n"
                     "adrp x9, 0b; add x9, x9, :lo12:0b; str x9, %1\n"
                     "1: ldr %w0, [%2]; tbz %w0, 31, 2f; neg %w0, %w0\n"
                     "2: b 4f\n"
                     ".inst 0xd428bc00\n"
                     "3: mov %w0, -1\n"
                     "4:"
                     : "=&r"(result), "=m"(area->rseq_cs) : "r"(source) : "x9", "memory");
    return result;
}

APART void tick(int number) { sink++; }

int main(void) {
    struct rseq *area = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
    CHECK(__rseq_size > 0);
    // The handler is reset, so a load that is retried instead of aborted kills the program.
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_RESETHAND}, NULL);
    CHECK(load_in_sequence(area, NULL) == -1);
    puts("aborted");
}
