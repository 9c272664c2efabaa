// Static keys: a nop becomes a jump, to code that nothing else leads to. The table has addresses or distances.
//@ build: gcc -O2
//@ build: gcc -O2 -DRELATIVE
//@ build: gcc -O2 -no-pie -fno-pie
//@ build: clang-19 -O2 -fuse-ld=lld -DRELATIVE
//@ skipped: feature
//@ entered: main=1
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include "hazard.h"

#ifdef RELATIVE
typedef int word;
#define ENTRY ".pushsection sites, \"aR\"; .balign 4; .long 1b - ., %l0 - .; .popsection"
#define PLACE(field) ((char *)&(field) + (field))
#else
typedef char *word;
#define ENTRY ".pushsection sites, \"awR\"; .balign 8; .quad 1b, %l0; .popsection"
#define PLACE(field) (field)
#endif

struct site { word nop, target; };
extern struct site __start_sites[], __stop_sites[];

APART long feature(long n) {
    n += sink;
    __asm__ goto("1: .byte 0x0f, 0x1f, 0x44, 0, 0\n" ENTRY :::: enabled);
    return n + 1;
enabled:
    return n * 100;
}

APART void enable(void) {
    for (struct site *site = __start_sites; site < __stop_sites; site++) {
        char *nop = PLACE(site->nop);
        int distance = PLACE(site->target) - (nop + 5);
        CHECK(mprotect((void *)((uintptr_t)nop & -4096), 8192, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
        nop[0] = 0xe9;
        memcpy(nop + 1, &distance, 4);
    }
}

int main(void) {
    printf("%ld\n", feature(3));
    enable();
    CHECK(feature(3) == 300);
}
