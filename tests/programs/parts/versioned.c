// Two versions of one symbol.
#include "hazard.h"

APART int old_answer(int n) { return printf("old %d\n", n) + 1; }
APART int new_answer(int n) { return printf("new %d\n", n) + 2; }
__asm__(".symver old_answer, answer@OLD; .symver new_answer, answer@@NEW");
