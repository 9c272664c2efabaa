// The compiler leaves nops at an entry and lists them, and the program turns them into a jump.
//@ build: gcc -O2
//@ build: clang-19 -O2 -fuse-ld=lld -fcf-protection
//@ build: gcc -O2 -no-pie -fno-pie
//@ skipped: old_version
//@ entered: new_version=1
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include "hazard.h"

extern char *__start___patchable_function_entries[], *__stop___patchable_function_entries[];

__attribute__((patchable_function_entry(5))) APART long old_version(long n) { return n + sink; }
APART long new_version(long n) { return n * 100 + sink; }

int main(void) {
    printf("%ld\n", old_version(3));
    for (char **site = __start___patchable_function_entries; site < __stop___patchable_function_entries; site++) {
        int distance = (char *)new_version - (*site + 5);
        CHECK(mprotect((void *)((uintptr_t)*site & -4096), 8192, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
        **site = 0xe9;
        memcpy(*site + 1, &distance, 4);
    }
    CHECK(old_version(3) == 300);
}
