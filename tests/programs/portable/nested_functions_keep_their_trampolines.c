// Code on an executable stack jumps to a nested function, which leaves by a non-local goto.
//@ build: gcc -O2 -Wl,-z,execstack
//@ build[aarch64]: gcc -O2 -Wl,-z,execstack
//@ entered: search=5 visit=5
#include "hazard.h"

APART void visit(void (*each)(int)) {
    for (int i = 0; i < 10; i++) each(i);
}

APART int search(int wanted) {
    __label__ found;
    volatile int sum = 0;
    void each(int n) {
        sum += n;
        if (n == wanted) goto found;
    }
    visit(each);
    return -1;
found:
    return sum;
}

int main(void) {
    for (int i = 0; i < 5; i++) printf("%d\n", search(i * 3));
}
