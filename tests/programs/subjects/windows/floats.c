// The last two floats are passed on the stack.
#include "api.h"

NOINLINE int floats(double a, double b, double c, double d, double e, float f) { return a + b + c + d + e + f; }

int main(void) {
    printf("%d\n", floats(1, 2, 3, 4, 5, 6));
    return 0;
}
