//@ build: gcc -O2
//@ build: clang -O2
//@ build: msvc -O2
//@ build: msvc -O0
//@ library: thrower.cpp
//@ entered: attempt=8 nested=8 pick=24
#include "api.h"

extern "C" IMPORTED int pick(int, int);

struct Guard {
    int number;
    ~Guard() { printf("leaving %d\n", number); }
};

extern "C" NOINLINE int attempt(int choice) {
    Guard first{1};
    int result = pick(choice & 3, 10);
    Guard second{2};
    return result + pick(choice, 20);
}

// A catch block is a procedure of its own under Microsoft's ABI, and its handler must find the frame that it is part of.
extern "C" NOINLINE int nested(int choice) {
    Guard outer{3};
    int result = 0;
    try {
        result = attempt(choice);
    } catch (int thrown) {
        Guard inner{thrown};
        try {
            result = pick(thrown == 6 ? 5 : 1, thrown);
        } catch (char) {
            result -= 100;
            throw;
        }
        return result;
    } catch (...) {
        result = -1;
    }
    return result + pick(0, 0);
}

int main() {
    for (int choice = 0; choice < 8; choice++) {
        try {
            printf("%d\n", nested(choice));
        } catch (char thrown) {
            printf("caught %c\n", thrown);
        }
    }
    return 0;
}
