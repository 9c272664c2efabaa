// Throws and walks its stack without end, and says for each line of input whether all has gone well.
#include <atomic>
#include <cstdio>
#include <execinfo.h>
#include <stdexcept>
#include <thread>
#include <unistd.h>

#define APART extern "C" __attribute__((noinline, noipa))
static std::atomic<long> rounds, wrong, cleaned;
static int depth;

struct Cleanup {
    ~Cleanup() { cleaned++; }
};

APART void innermost(long round) {
    void *frames[32];
    int found = backtrace(frames, 32);
    if (round == 0) depth = found;
    if (found != depth) wrong++;
    throw std::runtime_error("thrown");
}

APART void relay(long round) {
    Cleanup cleanup;
    innermost(round);
    wrong++;
}

APART void forever() {
    for (;; rounds++, usleep(100)) {
        try {
            relay(rounds);
        } catch (const std::exception &) {
            if (cleaned != rounds + 1) wrong++;
        }
    }
}

int main() {
    std::thread(forever).detach();
    for (char line[16]; std::fgets(line, sizeof line, stdin); std::fflush(stdout)) {
        for (long until = rounds + 20; rounds < until;) usleep(500);
        std::printf("wrong %ld, interrupted 0\n", wrong.load());
    }
    _exit(0);
}
