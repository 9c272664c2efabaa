// Locks its memory or lowers its limit on it, as argv[1] says, and then calls tick() 200,000 times. With a second
// argument, it waits for a line before it is ready, before it begins, and before it ends.
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "hazard.h"

APART void tick(void) { sink = 1; }

int main(int argc, char **argv) {
    if (argc > 2) getchar(), puts("ready"), fflush(stdout), getchar();
    if (!strcmp(argv[1], "lock")) CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
    if (!strcmp(argv[1], "lower")) CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){100 << 20, 100 << 20}) == 0);
    for (int i = 0; i < 200000; i++) tick();
    CHECK(malloc(strcmp(argv[1], "lock") ? 60 << 20 : 1 << 20));
    puts("done");
    if (argc > 2) fflush(stdout), getchar();
}
