// One function gets a jump to another, and a third is recognised by way of the unwinder.
//@ build: gcc -O2
//@ build: gcc -O1 -no-pie -fno-pie
//@ skipped: hooked trusted
//@ entered: main=1
#include <string.h>
#include <sys/mman.h>
#include <unwind.h>

#include "hazard.h"

APART int hooked(int n) { return n + 1 + sink; }
APART int hook(int n) { return n + 100; }

APART void install(char *entry, char *to) {
    mprotect((void *)((long)entry & -4096), 8192, PROT_READ | PROT_WRITE | PROT_EXEC);
    int distance = to - entry - 5;
    entry[0] = 0xe9;
    memcpy(entry + 1, &distance, 4);
}

int trusted(void);
APART int is_trusted(void) { return _Unwind_FindEnclosingFunction(__builtin_return_address(0)) == trusted; }
APART int trusted(void) { return is_trusted() + sink; }

int main(void) {
    install((char *)hooked, (char *)hook);
    printf("%d %d\n", hooked(0), trusted());
}
