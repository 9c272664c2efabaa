// TLS callbacks run before the entry point. A delayed import is first called through a thunk that loads its library.
//@ build: clang -O2 -Wl,--delayload=plugin.dll
//@ build: gcc -O2 -Wl,--disable-dynamicbase,--disable-reloc-section
//@ library: plugin.c
//@ entered: on_event=3 plugin_work=2
#include "api.h"

IMPORTED int plugin_work(int);
static int events;

void on_event(void *module, unsigned reason, void *reserved) { events = 10 * events + reason; }
__attribute__((section(".CRT$XLF"), used)) void (*const callback)(void *, unsigned, void *) = on_event;

static unsigned in_thread(void *unused) { return plugin_work(4); }

int main(void) {
    run_thread(in_thread, 0);
    printf("%d %d\n", events, plugin_work(5));
    return 0;
}
