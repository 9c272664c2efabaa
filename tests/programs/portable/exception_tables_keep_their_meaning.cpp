// Type tables, exception specifications, rethrows, and a gap in the table that means `terminate`.
//@ build: g++ -O2 -std=c++14
//@ build: g++ -O1 -std=c++14 -no-pie -fno-pie
//@ build: clang++-19 -O2 -std=c++14 -fuse-ld=lld
//@ build[aarch64]: g++ -O2 -std=c++14
//@ build[aarch64]: clang++-19 -O2 -fuse-ld=lld -std=c++14
//@ counts: complete
//@ entered: throw_kind=9 sort_out=6 must_not_throw=1
#include <exception>

#include "hazard.h"

struct Base { virtual ~Base() = default; };
struct Derived : Base {};

extern "C" APART void throw_kind(int kind) {
    if (kind == 0) throw 1;
    if (kind == 1) throw 2.0;
    if (kind == 2) throw Derived();
    if (kind == 3) throw "text";
    if (kind == 4) throw 'c';
}

// Throws and catches while another exception is on its way.
struct Busy {
    ~Busy() {
        try { throw_kind(0); } catch (int) { puts("caught in a destructor"); }
    }
};

APART void only_base_or_int(int kind) throw(Base, int) { throw_kind(kind); }

extern "C" APART const char *sort_out(int kind) try {
    try {
        if (kind < 3) only_base_or_int(kind);
        Busy busy;
        if (kind < 5) throw_kind(kind);
    } catch (const char *text) {
        return text;
    } catch (Derived &) {
        throw;
    }
    return "nothing";
} catch (int) {
    return "int";
} catch (Base &) {
    return "base";
} catch (...) {
    return "other";
}

extern "C" APART void must_not_throw() noexcept { throw_kind(0); }

int main() {
    std::set_unexpected([] { throw 7; });
    std::set_terminate([] { puts("terminate"), exit(0); });
    for (int kind = 0; kind < 6; kind++) puts(sort_out(kind));
    try { must_not_throw(); } catch (...) {}
    return 1;
}
