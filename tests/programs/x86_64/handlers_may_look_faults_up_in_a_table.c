// As in a kernel, each load that may fault lists itself and where to go on, by distance or by address.
//@ build: gcc -O2
//@ build: gcc -O2 -DABSOLUTE
//@ build: clang-19 -O2 -fuse-ld=lld -no-pie -fno-pie
//@ skipped: careful_load
//@ entered: on_fault=1
#include <signal.h>
#include <ucontext.h>

#include "hazard.h"

#ifdef ABSOLUTE
struct fixup { greg_t load, resume; };
#define ENTRY ".pushsection fixups, \"awR\"; .balign 8; .quad 1b, 2b; .popsection"
#define PLACE(field) (field)
#else
struct fixup { int load, resume; };
#define ENTRY ".pushsection fixups, \"aR\"; .balign 4; .long 1b - ., 2b - .; .popsection"
#define PLACE(field) ((greg_t)&(field) + (field))
#endif
extern const struct fixup __start_fixups[], __stop_fixups[];

APART long careful_load(long *source) {
    long value = sink - 1L;
    __asm__ volatile("1: mov (%1), %0; inc %0\n2:" ENTRY : "+&r"(value) : "r"(source) : "memory", "cc");
    return value;
}

APART void on_fault(int number, siginfo_t *details, void *context) {
    greg_t *at = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    for (const struct fixup *entry = __start_fixups; entry < __stop_fixups; entry++) {
        if (PLACE(entry->load) == *at) {
            *at = PLACE(entry->resume);
            return;
        }
    }
    CHECK(!"listed");
}

int main(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    printf("%ld %ld\n", careful_load(&(long){7}), careful_load(NULL));
}
