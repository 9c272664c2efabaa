// Each part of a function has its own call sites, whose landing pads all lie in one further part.
//@ build: clang++-19 -O2 -fbasic-block-sections=all
//@ build: clang++-19 -O1 -fbasic-block-sections=all -fuse-ld=lld -no-pie -fno-pie -fcf-protection
//@ build: clang++-19 -O2 -fsplit-machine-functions -mllvm -mfs-split-ehcode
//@ counts: exact
//@ entered: raise_it=60 clean_up=40 sort_out=40 main=1
#include "hazard.h"

extern "C" APART void raise_it(int n) {
    if (n % 3 == 0) throw n;
    if (n % 3 == 1) throw 0.5;
}

extern "C" APART void clean_up() { sink += 1; }
struct Guard { ~Guard() { clean_up(); } };

extern "C" APART int sort_out(int n) {
    try {
        Guard guard;
        switch (n % 5) {
        case 0: raise_it(n); return 1;
        case 1: raise_it(n + 1); return sink;
        case 2: sink = n; raise_it(2); return 3;
        case 3: raise_it(n * 7); return n / 3;
        default: raise_it(n + sink); return 5;
        }
    } catch (int number) {
        return -number;
    }
}

int main() {
    for (int n = 0; n < 40; n++) {
        try {
            if (n % 2) raise_it(2);
            printf("%d\n", sort_out(n));
        } catch (double half) {
            printf("%f\n", half);
        }
    }
}
