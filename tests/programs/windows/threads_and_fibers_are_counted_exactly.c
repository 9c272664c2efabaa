// A fiber comes back on a thread that has run no counted code, and so has no counters yet.
//@ build: gcc -O2
//@ library: plugin.c
//@ entered: tick=400042 plugin_helper=400000
#include "api.h"

IMPORTED int plugin_work(int);
static void *fiber, *home;

NOINLINE void tick(void) { __asm__ volatile("test %%rsp, %%rsp; test %%rsp, %%rsp" ::: "cc"); }

static unsigned busy(void *unused) {
    for (int i = 0; i < 100000; i++) tick(), plugin_work(i);
    return 0;
}

static unsigned brief(void *unused) {
    tick();
    return 0;
}

static void wander(void *unused) {
    tick();
    SwitchToFiber(home);
    tick();
    printf("the fiber moved\n");
    exit(0);
}

int main(void) {
    void *threads[4];
    for (int i = 0; i < 4; i++) threads[i] = CreateThread(0, 0, busy, 0, 0, 0);
    for (int i = 0; i < 4; i++) WaitForSingleObject(threads[i], ~0u);
    for (int i = 0; i < 40; i++) run_thread(brief, 0);

    home = ConvertThreadToFiber(0);
    SwitchToFiber(fiber = CreateFiber(0, wander, 0));
    // The thread's start is code that regraft has not seen: ConvertThreadToFiber(0), then SwitchToFiber(its argument).
    __declspec(dllimport) void *VirtualAlloc(void *, unsigned long long, unsigned, unsigned);
    unsigned char *start = VirtualAlloc(0, 64, 0x3000, 0x40);
    __builtin_memcpy(start, "\x53\x48\x83\xec\x20\x48\x89\xcb\x31\xc9\xff\x15\x10\0\0\0\x48\x89\xd9\xff\x15\x0f\0\0\0", 25);
    void *functions[] = {ConvertThreadToFiber, SwitchToFiber};
    __builtin_memcpy(start + 32, functions, sizeof functions);
    run_thread((unsigned (*)(void *))start, fiber);
    return 1;
}
