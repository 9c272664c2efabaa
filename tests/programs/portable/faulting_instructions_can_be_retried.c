// A collector's write barrier: the handler opens the page, and the store runs again.
//@ build: gcc -O2
//@ build[aarch64]: gcc -O2
//@ entered: on_fault=8 touch=16
#include <signal.h>
#include <sys/mman.h>

#include "hazard.h"

enum { PAGE = 1 << 16 };

static void on_fault(int number, siginfo_t *info, void *context) {
    mprotect((void *)((unsigned long)info->si_addr & -4096ul), 4096, PROT_READ | PROT_WRITE);
}

APART int touch(volatile char *byte, int n) { return n % 3 ? (*byte += n) : (*byte ^= 1); }

int main(void) {
    char *pages = mmap(NULL, 8 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    for (int i = 0; i < 16; i++) printf("%d\n", touch(pages + i % 8 * PAGE, i));
}
