// A USDT probe and several lines within the first bytes of a procedure.
#include <sys/sdt.h>

#include "hazard.h"

APART int probed(int n) {
    n += 1;
    DTRACE_PROBE1(shop, order, n);
    n *= 3;
    return n + sink;
}

int main(void) {
    int sum = 0;
    for (int n = 0; n < 3; n++) sum += probed(n);
    printf("the sum is %d\n", sum);
}
