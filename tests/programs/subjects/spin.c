// Spends its time in spin(), under two callers.
#include "hazard.h"

APART void spin(void) {
    for (unsigned i = 0; i < 300000000; i++) sink += i;
}

APART void caller(void) {
    spin();
    sink++;
}

int main(void) {
    caller();
    puts("done");
}
