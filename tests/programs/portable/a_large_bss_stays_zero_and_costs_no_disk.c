// New segments must go above a gigabyte of zeros, without writing those to the file.
//@ build: gcc -O2
//@ build: gcc -O2 -static
//@ build: clang-19 -O2 -no-pie -fno-pie -fuse-ld=lld
//@ build[aarch64]: gcc -O2 -static
//@ entered: sweep=2
#include <sys/stat.h>

#include "hazard.h"

static volatile char zeros[1 << 30];

APART unsigned sweep(void) {
    unsigned sum = 0;
    for (unsigned i = 0; i < 1 << 16; i++) sum += zeros[i]++ + zeros[sizeof zeros - 1 - i]++;
    return sum;
}

int main(int argc, char **argv) {
    struct stat file;
    CHECK(stat(argv[0], &file) == 0 && file.st_blocks * 512 < 64 << 20);
    CHECK(sweep() == 0);
    printf("%u\n", sweep());
}
