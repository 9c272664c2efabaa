#include <stdio.h>

__attribute__((noipa)) long answer(void) { return 41; }
__attribute__((noipa)) long other(void) { return 7; }

int main(void) { printf("%ld\n", answer()); }
