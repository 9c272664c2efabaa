// Calls the exports that a tool gave plugin.dll, the first from a thread that has run none of its code.
#include "api.h"

static void *library;

static unsigned call(void *name) {
    int (*function)(int) = GetProcAddress(library, name);
    return printf("%d\n", function(5));
}

int main(void) {
    library = LoadLibraryA("plugin.dll");
    run_thread(call, "plugin_triple");
    call((void *)40);
    call("plugin_work");
    call("forwarded");
    printf("%s\n", *(char **)GetProcAddress(library, "plugin_text"));
    return !FreeLibrary(library);
}
