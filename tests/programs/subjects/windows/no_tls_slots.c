// Wine cannot forbid changes to code, so VirtualProtect is made to fail.
#include "api.h"

static int (*work)(int);

static unsigned busy(void *unused) {
    for (int i = 0; i < 100000; i++) work(i);
    return 0;
}

int main(void) {
    int (*protect)(void *, long long, unsigned, unsigned *) = GetProcAddress(LoadLibraryA("kernel32"), "VirtualProtect");
    unsigned old;
    if (!protect(protect, 4, 0x40, &old)) return 1;
    *(volatile unsigned *)protect = 0xc3c031; // xor eax, eax; ret
    while (TlsAlloc() < 64) {}

    for (int round = 0; round < 2; round++) {
        void *library = LoadLibraryA("plugin.dll");
        work = GetProcAddress(library, "plugin_work");
        void *other = CreateThread(0, 0, busy, 0, 0, 0);
        busy(0);
        WaitForSingleObject(other, ~0u);
        FreeLibrary(library);
    }
    printf("done\n");
    return 0;
}
