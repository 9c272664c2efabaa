// A library with a constructor that calls back into the program, before the program has started.
#include "hazard.h"

void called_early(void);

APART int greet(int n) { return printf("greeting %d\n", n); }

__attribute__((constructor)) static void library_constructor(void) {
    for (int i = 0; i < 3; i++) called_early();
}

__attribute__((destructor)) static void library_destructor(void) { called_early(); }
