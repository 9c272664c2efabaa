// Calls tick() argv[1] times, and tock() once for every ten of those.
#include "hazard.h"

APART void tick(void) { sink++; }
APART void tock(void) { sink += 2; }
APART void never(void) { sink += 3; }

int main(int argc, char **argv) {
    long ticks = argc > 1 ? atol(argv[1]) : 100;
    for (long i = 1; i <= ticks; i++) {
        tick();
        if (i % 10 == 0) tock();
    }
    if (ticks < 0) never();
    printf("%u\n", sink);
}
