// Prints the names that Windows' debugging library has for its three newest frames.
#include "api.h"

struct Symbol {
    unsigned size;
    char unused[76];
    unsigned name_room;
    char name[256];
};

static struct Symbol symbol = {.size = 88, .name_room = 256};

NOINLINE int inner(void) {
    void *library = LoadLibraryA("dbghelp.dll"), *process = (void *)-1, *frames[3];
    int (*initialize)(void *, const char *, int) = GetProcAddress(library, "SymInitialize");
    int (*look_up)(void *, void *, void *, struct Symbol *) = GetProcAddress(library, "SymFromAddr");
    short (*capture)(unsigned, unsigned, void **, void *) =
        GetProcAddress(LoadLibraryA("ntdll.dll"), "RtlCaptureStackBackTrace");
    initialize(process, ".", 1);
    for (int i = 0, count = capture(0, 3, frames, 0); i < count; i++)
        printf("%s\n", look_up(process, frames[i], 0, &symbol) ? symbol.name : "?");
    return symbol.size;
}

NOINLINE int outer(void) { return inner() + 1; }

int main(void) { return outer() == 0; }
