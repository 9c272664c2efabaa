// A compiler's coroutine is a state machine behind a jump table, with handlers all through it.
//@ build: g++ -O2 -std=c++20
//@ build: clang++-19 -O2 -std=c++20 -fuse-ld=lld
//@ counts: complete
//@ entered: risky=6
#include <coroutine>

#include "hazard.h"

struct Numbers {
    struct promise_type {
        int latest;
        Numbers get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
        std::suspend_always initial_suspend() { return {}; }
        std::suspend_always final_suspend() noexcept { return {}; }
        std::suspend_always yield_value(int n) { return latest = n, std::suspend_always{}; }
        void unhandled_exception() { latest = -1; }
        void return_void() {}
    };
    std::coroutine_handle<promise_type> handle;
};

extern "C" APART int risky(int n) { return n > 5 ? throw n : n * n + sink; }

APART Numbers numbers() {
    co_yield risky(1);
    co_yield risky(2);
    for (int n = 3;; n++) co_yield risky(n);
}

int main() {
    auto [handle] = numbers();
    while (!handle.done()) handle.resume(), printf("%d\n", handle.promise().latest);
    handle.destroy();
}
