// The program asks for an old version of one symbol, and the default of the same one.
//@ build: gcc -O2
//@ library: versioned.c -Wl,--version-script,{parts}/versioned.map
//@ counts: complete
//@ entered: old_answer=2 new_answer=1
#include <dlfcn.h>

#include "hazard.h"

int answer(int n), first_answer(int n);
__asm__(".symver first_answer, answer@OLD");

int main(void) {
    int (*looked_up)(int) = dlvsym(RTLD_DEFAULT, "answer", "OLD");
    CHECK(looked_up == first_answer);
    printf("%d\n", looked_up(first_answer(answer(1))));
}
