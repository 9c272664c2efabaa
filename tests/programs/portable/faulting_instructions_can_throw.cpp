// The table of call sites covers plain loads here, and the unwinder starts in the middle of a block.
//@ build: g++ -O2 -fnon-call-exceptions
//@ moved: guarded_load
#include <csignal>

#include "hazard.h"

extern "C" APART int guarded_load(volatile int *first, volatile int *second) {
    int stage = 1;
    try {
        stage += *first;
        if (stage > 1) stage += *second;
        return stage;
    } catch (int number) {
        return -stage * number;
    }
}

int main() {
    struct sigaction action = {};
    action.sa_handler = [](int number) { throw number; };
    action.sa_flags = SA_NODEFER;
    sigaction(SIGSEGV, &action, nullptr);
    int five = 5;
    printf("%d %d %d\n", guarded_load(&five, &five), guarded_load(nullptr, &five), guarded_load(&five, nullptr));
}
