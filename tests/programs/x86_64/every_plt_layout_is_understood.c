// Imports are called, tail-called and compared; one never returns.
//@ build: gcc -O2 -Wl,-z,lazy
//@ build: gcc -O2 -Wl,-z,now
//@ build: gcc -O2 -fno-plt
//@ build: gcc -O2 -no-pie -fno-pie
//@ build: gcc -O2 -fcf-protection=full -Wl,-z,ibtplt
//@ build: gcc -O2 -fuse-ld=gold
//@ build: clang-19 -O2 -fuse-ld=lld
//@ build: clang-19 -O2 -fuse-ld=lld -fcf-protection=full -Wl,-z,force-ibt
//@ build: clang-19 -O2 -fuse-ld=lld -Wl,-z,retpolineplt
//@ build: clang-19 -O2 -fuse-ld=lld -Wl,-z,retpolineplt,-z,now
//@ counts: complete
//@ entered: tail_call=3 leave=1
#include <dlfcn.h>

#include "hazard.h"

APART int tail_call(const char *text) { return puts(text); }
APART void leave(void) { exit(0); }

int main(void) {
    int (*volatile pointer)(const char *) = puts;
    CHECK(pointer == dlsym(RTLD_DEFAULT, "puts"));
    for (int i = 0; i < 3; i++) printf("%d %.1f\n", tail_call("tail") + pointer("pointer"), i * 1.5);
    leave();
}
