// `dlopen`, `dlsym` and `dladdr` find the calling component from a return address.
//@ build: gcc -O2
//@ build: clang-19 -O2 -no-pie -fno-pie -fuse-ld=lld
//@ build[aarch64]: gcc -O2
//@ library: interposer.c
//@ plugin: plugin.c
//@ entered: a64l=1 plugin_entry=6 caller_base=1
#include <dlfcn.h>

#include "hazard.h"

APART void *caller_base(void) {
    Dl_info caller;
    CHECK(dladdr(__builtin_return_address(0), &caller));
    return caller.dli_fbase;
}

int main(void) {
    extern char __ehdr_start[];
    CHECK(caller_base() == __ehdr_start);
    printf("%ld\n", a64l("x"));
    // Only the caller's own run path finds the plugin, which starts afresh each time.
    for (int round = 0; round < 3; round++) {
        void *plugin = dlopen("libplugin.so", RTLD_NOW);
        CHECK(plugin);
        int (*entry)(int) = dlsym(plugin, "plugin_entry");
        Dl_info found;
        CHECK(dladdr(entry, &found));
        printf("%s %d", found.dli_sname, entry(1));
        printf(" %d\n", entry(4));
        CHECK(dlclose(plugin) == 0 && !dlopen("libplugin.so", RTLD_NOW | RTLD_NOLOAD));
    }
}
