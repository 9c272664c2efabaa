// Calls and tail calls between sections 256 MiB apart go through stubs that the linker adds.
//@ build: gcc -O2 -Wl,--section-start=distant=0x10000000
//@ build: gcc -O2 -no-pie -fno-pie -Wl,--section-start=distant=0x10000000
//@ build: clang-19 -O2 -fuse-ld=lld -Wl,--section-start=distant=0x300000,-Ttext=0x10000000
//@ build: clang-19 -O2 -no-pie -fno-pie -fuse-ld=lld -Wl,--section-start=distant=0x300000,-Ttext=0x10000000
//@ counts: exact
//@ entered: near=30 far=10 far_tail=10
#include "hazard.h"

#define DISTANT APART __attribute__((section("distant")))

APART long near(long n) { return n * 3 + sink; }
DISTANT long far(long n) { return near(n) + near(n + 1) + printf("%ld ", n); }
DISTANT long far_tail(long n) { return near(n + 2); }

int main(void) {
    CHECK(labs((char *)far - (char *)near) > 128 << 20);
    for (long n = 0; n < 10; n++) printf("%ld\n", far(n) + far_tail(n));
}
