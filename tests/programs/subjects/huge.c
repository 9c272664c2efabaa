// Its zeros put whatever follows them beyond the reach of a 32-bit displacement.
#include "hazard.h"

static volatile char zeros[3L << 30];

APART int touch(long index) { return ++zeros[index] + sink; }

int main(void) { printf("%d\n", touch(0) + touch(sizeof zeros - 1)); }
