// The handler runs the same counters, and its frame lands just below the red zone.
//@ build: gcc -O2
//@ build: gcc -O2 -static
//@ entered: varied_work=501 leaf=1017
#include "single_step.h"

static int reentries;

// The original takes more than 500 steps, and a probe only adds to them.
static void on_step(const greg_t *registers) {
    if (stepping && reentries < 500) reentries++, varied_work(2);
}

int main(void) {
    printf("%ld\n", step_through(varied_work, 37));
    CHECK(reentries == 500);
}
