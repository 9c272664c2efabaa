// Leaves procedures in every way but by returning, as argv[1] says. `after` shows what is taken to be running then.
#include <alloca.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>

#include "hazard.h"

#define STEP extern "C" APART
#define NO_TAIL_CALL sink = sink + 1

static void (*volatile action)();
static sigjmp_buf back;

STEP void leaf() { NO_TAIL_CALL; }
STEP void inner() { action(), NO_TAIL_CALL; }
STEP void outer() { inner(), NO_TAIL_CALL; }
STEP void after() { NO_TAIL_CALL; }
STEP long sum(long a, long b, long c) { return a + b + c; }

// Its call of `after` is deeper in the stack than the calls that were left.
STEP void roomy() {
    *static_cast<volatile char *>(alloca(4096)) = 1;
    after(), NO_TAIL_CALL;
}

STEP void catcher() {
    action = [] { throw 1; };
    try {
        outer();
    } catch (int) {
    }
    roomy(), NO_TAIL_CALL;
}

STEP void jumper() {
    action = [] { siglongjmp(back, 1); };
    if (!sigsetjmp(back, 1)) outer();
    roomy(), NO_TAIL_CALL;
}

STEP void tail_caller() { leaf(); }

STEP void handler(int) { leaf(), NO_TAIL_CALL; }
STEP void escaping_handler(int) { siglongjmp(back, 1); }
STEP void ending_handler(int) { _exit(0); }
STEP void long_handler(int) {
    for (int i = 0; i < 5000; i++) leaf();
    siglongjmp(back, 1);
}
STEP void raiser() { raise(SIGUSR1), after(), NO_TAIL_CALL; }

static char *const IN_OWN_FRAME = reinterpret_cast<char *>(1);
static bool ends_in_signals;

STEP void signals(void (*handle)(int), void *stack) {
    char own_stack[1 << 16];
    stack_t other = {stack == IN_OWN_FRAME ? own_stack : stack, 0, 1 << 16};
    struct sigaction on_signal = {};
    on_signal.sa_handler = handle;
    on_signal.sa_flags = stack ? SA_ONSTACK : 0;
    CHECK((!stack || !sigaltstack(&other, nullptr)) && !sigaction(SIGUSR1, &on_signal, nullptr));
    if (!sigsetjmp(back, 1)) raiser();
    after(), NO_TAIL_CALL;
    if (ends_in_signals) _exit(0);
}

// A stack that is far away, though the low bits of its address put it at this distance.
static void *far_stack(long distance) {
    const unsigned long period = 1 << 28;
    auto room = static_cast<char *>(mmap(nullptr, 2 * period, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    char *stack = room + (((unsigned long)__builtin_frame_address(0) + distance - (unsigned long)room) & (period - 65536));
    CHECK(!mprotect(stack, 1 << 16, PROT_READ | PROT_WRITE));
    return stack;
}

// The thread's own stack is below all others.
static void signals_in_thread(void (*handle)(int), void *stack) {
    alignas(4096) static char low_stack[1 << 19];
    void *arguments[] = {reinterpret_cast<void *>(handle), stack};
    auto start = [](void *given) -> void * {
        auto arguments = static_cast<void **>(given);
        return signals(reinterpret_cast<void (*)(int)>(arguments[0]), arguments[1]), nullptr;
    };
    pthread_t thread;
    pthread_attr_t low;
    CHECK(!pthread_attr_init(&low) && !pthread_attr_setstack(&low, low_stack, sizeof low_stack));
    CHECK(!pthread_create(&thread, &low, start, arguments) && !pthread_join(thread, nullptr));
}

STEP void *worker(void *) { return outer(), nullptr; }

// The threads run one after another, so they share a stack and its thread pointer.
STEP void threads() {
    action = [] { pthread_exit(nullptr); };
    for (int i = 0; i < 3; i++) {
        pthread_t thread;
        CHECK(!pthread_create(&thread, nullptr, worker, nullptr) && !pthread_join(thread, nullptr));
    }
}

STEP void spawner(bool shares_memory) {
    pid_t child = shares_memory ? vfork() : fork();
    if (child == 0) leaf(), _exit(0);
    waitpid(child, nullptr, 0);
    after(), NO_TAIL_CALL;
}

// Signals arrive at any instruction of any probe.
STEP void storm() {
    static volatile long handled;
    signal(SIGALRM, [](int) { handler(0), handled = handled + 1; });
    itimerval often = {{0, 100}, {0, 100}}, never = {};
    setitimer(ITIMER_REAL, &often, nullptr);
    long calls = 0;
    for (; calls < 300000 || handled < 20; calls++) after();
    setitimer(ITIMER_REAL, &never, nullptr);
    printf("%ld %ld\n", calls, handled);
}

STEP void sleeper() { usleep(50000), NO_TAIL_CALL; }

int main(int, char **argv) {
    auto is = [&](const char *way) { return !strcmp(argv[1], way); };
    char high_stack[1 << 16];
    if (is("throw")) catcher();
    if (is("longjmp")) jumper();
    if (is("tail-call")) tail_caller(), after();
    if (is("signal")) signals(handler, nullptr);
    if (is("signal-below")) signals(handler, malloc(1 << 16));
    if (is("signal-above")) signals(handler, high_stack);
    if (is("signal-escape")) signals(escaping_handler, high_stack);
    // No return shows afterwards which calls were still open.
    ends_in_signals = !strncmp(argv[1], "escape-", 7);
    if (is("escape-from-far-up")) signals(escaping_handler, far_stack(1 << 26));
    if (is("escape-from-far-down")) signals(escaping_handler, far_stack(-(1 << 26)));
    if (is("escape-from-own-frame")) signals(escaping_handler, IN_OWN_FRAME);
    if (is("escape-in-thread")) signals_in_thread(escaping_handler, high_stack);
    if (is("escape-late")) signals(long_handler, high_stack);
    if (is("end-in-handler")) signals(ending_handler, high_stack);
    if (is("thread-exit")) threads();
    if (is("fork") || is("vfork")) spawner(is("vfork"));
    if (is("storm")) storm();
    if (is("sleep")) sleeper(), after();
    if (is("values")) sink = sum(1, -1, 0x70);
    if (is("crash")) {
        action = [] { raise(SIGKILL); };
        outer();
    }
    puts("done");
}
