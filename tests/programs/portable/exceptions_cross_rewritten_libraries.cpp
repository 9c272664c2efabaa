// Each component has its own new unwind tables, and one throw passes through both.
//@ build: g++ -O2
//@ build: clang++-19 -O2 -fuse-ld=lld
//@ build[aarch64]: g++ -O2
//@ library: thrower.cpp
//@ counts: complete
//@ entered: throw_from_library=8 call_back=9
#include <stdexcept>

#include "hazard.h"

extern "C" void throw_from_library(int n);
extern "C" void call_back(void (*callback)(int), int n, int &destroyed);

static void callback(int n) {
    if (n == 4) throw std::logic_error("from the program");
    throw_from_library(n);
    puts("returned");
}

int main() {
    int destroyed = 0;
    for (int n = 0; n < 9; n++) {
        try {
            call_back(callback, n, destroyed);
        } catch (const std::exception &error) {
            printf("%s, %d\n", error.what(), destroyed);
        }
    }
}
