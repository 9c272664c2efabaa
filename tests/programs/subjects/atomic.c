// One atomic addition, in whichever instructions the compiler is told that it may use.
#include "hazard.h"

int main(void) { printf("%u\n", __atomic_add_fetch(&sink, 1, __ATOMIC_RELAXED)); }
