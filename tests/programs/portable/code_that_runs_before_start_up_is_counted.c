// Resolvers, `.preinit_array` and a library's constructor all run before the entry point.
//@ build: gcc -O2
//@ build: gcc -O2 -no-pie -fno-pie -Wl,-z,now
//@ build: clang-19 -O2 -fuse-ld=lld
//@ build[aarch64]: gcc -O2
//@ library: greeter.c
//@ counts: complete
//@ entered: resolve=1 before_all=1 called_early=5 implementation=4 library_constructor=1 greet=1
#include "hazard.h"

int greet(int n);

APART void called_early(void) { sink++; }
APART int implementation(int n) { return n * 9 + sink; }

__attribute__((used)) static int (*resolve(void))(int) {
    for (int i = 0; i < 5; i++) sink += 2;
    return implementation;
}
static int chosen(int) __attribute__((ifunc("resolve")));

static void before_all(void) { called_early(); }
__attribute__((used, section(".preinit_array"))) static void (*const preinit)(void) = before_all;

int main(void) { greet(chosen(chosen(chosen(chosen(1))))); }
