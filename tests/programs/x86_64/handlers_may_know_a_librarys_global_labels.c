// A library's handler forgives two loads, which it knows by global symbols.
//@ build: gcc -O2
//@ library: forgiving.c -O2 -D_GNU_SOURCE
//@ entered: main=1
#include "hazard.h"

void forgive_faults(void);
long at_label(long *), near_entry(long *);

int main(void) {
    forgive_faults();
    printf("%ld %ld\n", at_label(NULL), near_entry(NULL));
}
