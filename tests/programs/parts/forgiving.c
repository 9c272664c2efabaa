// Its labels are global, so its handler loads their addresses from the table of offsets.
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <ucontext.h>

#define FUNCTION(name, code) \
    ".p2align 4; .globl " #name "; .type " #name ", @function\n" #name ": .cfi_startproc\n" code \
    "ret; .cfi_endproc; .size " #name ", . - " #name "\n"

__asm__(".text; .globl forgiven_load\n"
        FUNCTION(at_label, "mov $1, %eax; forgiven_load: mov (%rdi), %rax\n")
        FUNCTION(near_entry, "mov $1, %eax; mov (%rdi), %rax\n")
        FUNCTION(failed, "mov $-1, %rax\n"));

extern char forgiven_load[];
long near_entry(long *), failed(void);

void on_fault(int number, siginfo_t *details, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    uintptr_t at = registers[REG_RIP];
    if (at != (uintptr_t)forgiven_load && at - (uintptr_t)near_entry >= 8) abort();
    registers[REG_RIP] = (uintptr_t)failed;
}

void forgive_faults(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
}
