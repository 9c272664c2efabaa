// The `main` of an assembly hazard, whose `subject` takes a number and returns one.
#include "api.h"

int subject(int);
static int results[12];

static void work(void) {
    for (int x = 0; x < 12; x++) results[x] = subject(x);
}

int main(void) {
    step_through(work);
    for (int x = 0; x < 12; x++) printf("%d\n", results[x]);
    return 0;
}
