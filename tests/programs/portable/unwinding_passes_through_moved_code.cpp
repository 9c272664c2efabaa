// Exceptions, `backtrace` and `pthread_exit` all walk the stack through moved code.
//@ build: g++ -O2
//@ build: g++ -O0 -no-pie -fno-pie
//@ build: g++ -Os -fcf-protection=full
//@ build: clang++-19 -O2 -fuse-ld=lld
//@ build[aarch64]: g++ -O2
//@ build[aarch64]: clang++-19 -O2 -fuse-ld=lld
//@ counts: complete
//@ entered: innermost=1 middle=1 outermost=1
#include <cstdio>
#include <execinfo.h>
#include <functional>
#include <memory>
#include <pthread.h>
#include <stdexcept>
#include <vector>

#include "hazard.h"

static volatile unsigned destroyed;

struct Guard {
    unsigned weight;
    ~Guard() { destroyed = destroyed + weight; }
};
struct Shape {
    virtual ~Shape() = default;
    virtual int area(int scale) const = 0;
};
struct Square : Shape {
    int area(int scale) const override { return scale * scale; }
};
struct Broken : Shape {
    int area(int scale) const override {
        if (scale % 3 == 0) throw scale;
        if (scale % 3 == 1) throw std::range_error("too large");
        return std::vector<int>(2).at(scale);  // thrown inside the C++ library
    }
};

extern "C" APART int innermost(int n) {
    void *frames[64];
    return backtrace(frames, 64) + n;
}
extern "C" APART int middle(int n) {
    Guard guard{1};
    return innermost(n) * 2;
}
extern "C" APART int outermost(int n) {
    Guard guard{2};
    return middle(n) + 1;
}

APART static int relay(const Shape &shape, int scale, int depth) {
    Guard guard{3};
    if (depth == 0) return shape.area(scale);
    try {
        return relay(shape, scale, depth - 1) + 1;
    } catch (int thrown) {
        if (depth < 3) throw;
        return thrown;
    }
}

static void *leaves_early(void *) {
    Guard guard{1000};
    pthread_exit(nullptr);
}

int main(int argc, char **) {
    std::unique_ptr<Shape> shapes[] = {std::make_unique<Square>(), std::make_unique<Broken>()};
    long sum = 0;
    for (int i = 2; i < 60; i++) {
        std::function<int()> work = [&] { return relay(*shapes[i % 2], i, i % 5); };
        try {
            sum += work();
        } catch (const std::range_error &) {
            sum += 100;
        } catch (const std::exception &) {
            sum += 1000;
        } catch (...) {
            sum += 10000;
        }
    }
    pthread_t thread;
    pthread_create(&thread, nullptr, leaves_early, nullptr);
    pthread_join(thread, nullptr);
    std::printf("sum %ld frames %d ", sum, outermost(argc));
    std::printf("destroyed %u\n", destroyed);
}
