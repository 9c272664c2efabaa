// The first call of the library also maps its counters, which must leave the arguments and the last error alone.
//@ build: gcc -O2
//@ plugin: plugin.c
//@ entered: plugin_helper=600000 plugin_sum=3
#include "api.h"

static int (*work)(int);

static unsigned busy(void *unused) {
    for (int i = 0; i < 100000; i++) work(i);
    return 0;
}

int main(void) {
    for (int round = 0; round < 3; round++) {
        void *library = LoadLibraryA("plugin.dll");
        double (*sum)(double, double, double, double) = GetProcAddress(library, "plugin_sum");
        work = GetProcAddress(library, "plugin_work");
        SetLastError(1234);
        int result = sum(1, 10, 100, 1000);
        printf("%d %u\n", result, GetLastError());

        void *other = CreateThread(0, 0, busy, 0, 0, 0);
        busy(0);
        WaitForSingleObject(other, ~0u);
        FreeLibrary(library);
        while (TlsAlloc() < 64) {}
    }
    return 0;
}
