// AT_PHDR, PT_PHDR and the ELF header agree, RELRO is read-only, and the heap is clear of new code.
//@ build: gcc -O2 -Wl,-z,relro,-z,now
//@ build: gcc -O2 -no-pie -fno-pie
//@ build: gcc -O2 -static
//@ build: gcc -O2 -static-pie
//@ build: gcc -O2 -Wl,-z,noseparate-code
//@ build: gcc -O2 -Wl,-z,max-page-size=0x4000
//@ build: gcc -O2 -Wl,-z,max-page-size=0x10000
//@ build: gcc -O2 -no-pie -Wl,-z,max-page-size=0x200000,-z,noseparate-code
//@ build: gcc -O2 -fuse-ld=gold
//@ build: clang-19 -O2 -fuse-ld=lld
//@ build: clang-19 -O2 -fuse-ld=lld -Wl,--no-rosegment,-z,max-page-size=0x10000,--pack-dyn-relocs=relr,-z,pack-relative-relocs
//@ build: musl-gcc -O2
//@ build: musl-gcc -O2 -static
//@ build[aarch64]: gcc -O2 -static-pie
//@ build[aarch64]: clang-19 -O2 -fuse-ld=lld
//@ entered: main=1 examine=1 return_address=1
#include <link.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "hazard.h"

extern const ElfW(Ehdr) __ehdr_start;
static __thread int initialised = 77;
static void *const volatile relocated = (void *)&sink;

APART unsigned long return_address(void) { return (unsigned long)__builtin_return_address(0); }

static int is_writable(const volatile void *address) {
    int ends[2];
    CHECK(pipe(ends) == 0 && write(ends[1], (void *)address, 1) == 1);
    return read(ends[0], (void *)address, 1) == 1;
}

static int examine(struct dl_phdr_info *file, size_t size, void *unused) {
    CHECK((unsigned long)file->dlpi_phdr == getauxval(AT_PHDR) && file->dlpi_phnum == getauxval(AT_PHNUM));
    CHECK(__ehdr_start.e_phnum == file->dlpi_phnum);
    CHECK((char *)&__ehdr_start + __ehdr_start.e_phoff == (char *)file->dlpi_phdr);
    unsigned long here = return_address() - file->dlpi_addr, end = 0;
    int holding = 0;
    for (const ElfW(Phdr) *next = file->dlpi_phdr; next < file->dlpi_phdr + file->dlpi_phnum; next++) {
        if (next->p_type == PT_PHDR) CHECK(file->dlpi_addr + next->p_vaddr == getauxval(AT_PHDR));
#ifdef __GLIBC__  // musl leaves it writable in static programs
        if (next->p_type == PT_GNU_RELRO) CHECK(!is_writable((char *)file->dlpi_addr + next->p_vaddr));
#endif
        if (next->p_type != PT_LOAD) continue;
        CHECK(next->p_vaddr >= end);
        end = next->p_vaddr + next->p_memsz;
        holding += next->p_vaddr <= here && here < end && next->p_flags & PF_X;
    }
    CHECK(holding == 1);
    return 1;
}

int main(void) {
    CHECK(dl_iterate_phdr(examine, NULL) == 1);
    for (int i = 0; i < 100; i++) sink += *(volatile char *)memset(malloc(50000), i, 50000);
    printf("%d %u %d\n", initialised++, sink, relocated == &sink);
}
