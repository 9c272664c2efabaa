// The loader patches the original bytes, so a moved copy would miss the address.
//@ build: gcc -O2 -Wl,-z,notext
//@ build: clang-19 -O2 -fuse-ld=lld -Wl,-z,notext
//@ with: text_relocation.S
//@ counts: exact
//@ skipped: relocated
//@ entered: not_relocated=1
#include "hazard.h"

long relocated(long), not_relocated(long);

int main(void) { printf("%ld\n", not_relocated(relocated(1))); }
