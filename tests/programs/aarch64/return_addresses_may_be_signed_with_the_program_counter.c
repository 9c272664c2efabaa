// With `pacm`, the check of a return address is told in x16 where it was signed. QEMU takes `pacm` for a nop.
//@ build: clang-19 -O2 -fuse-ld=lld -mbranch-protection=pac-ret+pc
//@ build: clang-19 -O0 -fuse-ld=lld -mbranch-protection=pac-ret+leaf+pc+b-key+bti
//@ cpu: max
//@ counts: complete
//@ entered: depth=11 main=1
#include "hazard.h"

APART long depth(long n) {
    if (n == 0) return 0;
    long below = depth(n - 1);
    return sink += below, below + 1;
}

int main(void) { printf("%ld\n", depth(10)); }
