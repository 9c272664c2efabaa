// The program has no handler. At a fixed address, the addresses of its loads are plain numbers.
//@ build: gcc -O2
//@ build: gcc -O2 -no-pie -fno-pie
//@ build[aarch64]: gcc -O2 -no-pie -fno-pie
//@ library: fault_handler.c -O2 -D_GNU_SOURCE
//@ entered: main=1
#include "faults.h"

#ifdef __x86_64__
#define OWN_ADDRESS CLEAR "test %rsi, %rsi; jz 1f; lea 1f(%rip), %rax; ret\n"
#else
#define OWN_ADDRESS "mov x2, 0; cbz x1, 1f; adr x0, 1f; ret\n"
#endif

__asm__(".text\n"
        FUNCTION(tells_itself, OWN_ADDRESS "1:" LOAD "ret\n")
        FUNCTION(in_argument, CLEAR "passed:" LOAD "ret\n")
        FUNCTION(in_array, CLEAR "listed:" LOAD "ret\n"));

HIDDEN long tells_itself(long *, long wants_address), in_argument(long *), in_array(long *);
HIDDEN extern char passed[], listed[];
void forgive(void *), forgive_all(void *const *);
static void *list[] = {listed, NULL};

int main(void) {
    forgive((void *)tells_itself(NULL, 1));
    forgive(passed);
    forgive_all(list);
    printf("%ld %ld %ld\n", tells_itself(NULL, 0), in_argument(NULL), in_array(NULL));
}
