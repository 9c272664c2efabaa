// Calls the routines of an assembly file, and prints a digest of each one's results.
#include <stdio.h>

typedef long routine(long);
extern routine *__start_routines[], *__stop_routines[];

int main(void) {
    for (routine **next = __start_routines; next < __stop_routines; next++) {
        unsigned long digest = 0;
        for (long n = 1; n <= 20; n++) digest = digest * 33 + (*next)(n);
        printf("routine %td: %lx\n", next - __start_routines, digest);
    }
}
