// Moves its code to anonymous memory, as programs do for huge pages. Then it calls `work` for each line of input.
#define _GNU_SOURCE 1
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

extern char __executable_start[], etext[], _init[];

__attribute__((noipa)) int work(int n) { return n * 1234 + 5; }

int main(int count, char **arguments) {
    if (count > 1) {
        char *start = strcmp(arguments[1], "all") ? (char *)((size_t)_init & -4096ul) : __executable_start;
        size_t size = (etext - start + 4095) & -4096ul;
        void *copy = mmap(0, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memcpy(copy, start, size);
        mprotect(copy, size, PROT_READ | PROT_EXEC);
        if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED) return 1;
    }
    for (char line[16]; fgets(line, sizeof line, stdin); fflush(stdout)) printf("%d\n", work(1));
}
