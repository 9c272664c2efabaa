// Thread-local variables of a library, exported and private.
#include "hazard.h"

__thread long exported = 5;
static __thread long first = 7, second = 11;

APART long library_locals(long a, long b, long c, double d) {
    // With descriptors, the arguments stay in scratch registers across the look-ups.
    if (a & 1) first += b;
    else second += c;
    exported += a;
    return first * a + second * b + exported * c + (long)d;
}
