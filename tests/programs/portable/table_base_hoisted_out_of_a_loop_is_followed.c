// Both bases are loaded once, and wait in registers across calls.
//@ build: gcc -O2
//@ build: clang-19 -O2 -fuse-ld=lld
//@ build[aarch64]: gcc -O2
//@ build[aarch64]: clang-19 -O2 -fuse-ld=lld
//@ counts: complete
//@ entered: interpret=1 note=30
#include "hazard.h"

APART void note(unsigned x) { sink += x; }

APART unsigned interpret(const unsigned char *code, unsigned x) {
    for (;; code++) {
        switch (*code) {
        case 0: return x;
        case 1: note(x); break;
        case 2: x = x * 3 + 1; break;
        case 3: x ^= sink; break;
        case 4: x += x >> 2; break;
        case 5:
            switch (x % 7) {
            case 0: x += 5; break;
            case 1: x ^= 77; break;
            case 2: sink++; break;
            case 3: x *= x; break;
            case 4: x -= sink; break;
            }
        }
    }
}

int main(void) {
    unsigned char code[181] = {0};
    for (int i = 0; i < 180; i++) code[i] = 1 + i % 6;
    printf("%u\n", interpret(code, 9));
}
