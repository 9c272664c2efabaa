// Says whether the kernel started it with more rights than its caller has.
#include <sys/auxv.h>

#include "hazard.h"

int main(void) { printf("secure %lu\n", getauxval(AT_SECURE)); }
