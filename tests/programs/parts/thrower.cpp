// A library that throws, and that is thrown through.
#include <stdexcept>

#include "hazard.h"

struct Guard {
    int &destroyed;
    ~Guard() { destroyed++; }
};

extern "C" APART void throw_from_library(int n) {
    if (n % 2) throw std::runtime_error("from the library");
}

extern "C" APART void call_back(void (*callback)(int), int n, int &destroyed) {
    Guard guard{destroyed};
    callback(n);
}
