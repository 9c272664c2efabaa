// Optimising compilers pick bytes for `narrow` and half-words for `wide`; at -O0 they pick words.
//@ build: gcc -O0
//@ build: gcc -O2
//@ build: gcc -O2 -mcmodel=tiny
//@ build: gcc -O2 -mcmodel=large -no-pie -fno-pie
//@ build: clang-19 -O0 -fuse-ld=lld
//@ build: clang-19 -O2 -fuse-ld=lld
//@ counts: complete
//@ entered: narrow=30 wide=30
#include "hazard.h"

#define ONCE(work) work;
#define FOUR(work) work; work; work; work;
#define MANY(work) FOUR(FOUR(work))
#define CASE(n, repeat) case n: repeat(sink = sink * (n + 2) + n) break;
#define SWITCH(name, repeat)                                                                       \
    APART void name(unsigned n) {                                                                  \
        switch (n) {                                                                               \
            CASE(0, repeat) CASE(1, repeat) CASE(2, repeat) CASE(3, repeat) CASE(4, repeat)        \
            CASE(5, repeat) CASE(6, repeat) CASE(7, repeat) CASE(8, repeat) CASE(9, repeat)        \
            CASE(10, repeat) CASE(11, repeat) CASE(12, repeat) CASE(13, repeat) CASE(15, repeat)   \
            CASE(16, repeat) CASE(17, repeat)                                                      \
        }                                                                                          \
    }

SWITCH(narrow, ONCE)
SWITCH(wide, MANY)

int main(void) {
    for (unsigned n = 0; n < 30; n++) narrow(n % 20), wide(n % 20), printf("%u\n", sink);
}
