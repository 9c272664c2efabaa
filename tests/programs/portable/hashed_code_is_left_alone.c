// A module checks its own bytes at start-up, as FIPS ones do. The rest of the program still moves.
//@ build: gcc -O2
//@ build: gcc -O2 -no-pie -fno-pie
//@ build: clang-19 -O2 -fuse-ld=lld
//@ build[aarch64]: gcc -O2
//@ skipped: encrypt_word decrypt_word
//@ entered: main=1 outside=1
#include "hazard.h"

#define MODULE APART __attribute__((section("module")))
extern const unsigned char __start_module[], __stop_module[];

MODULE unsigned encrypt_word(unsigned x) { return x * 0x9e3779b1 + sink; }
MODULE unsigned decrypt_word(unsigned x) { return (x - sink) * 0x0e8b2f51; }
APART unsigned outside(unsigned x) { return decrypt_word(encrypt_word(x)) + 1; }

__attribute__((constructor)) static void self_test(void) {
    unsigned digest = 0;
    for (const unsigned char *next = __start_module; next < __stop_module; next++) digest = digest * 33 + *next;
    printf("digest %x\n", digest);
}

int main(void) { printf("%u\n", outside(41)); }
