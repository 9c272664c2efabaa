// Takes other paths for each argv[1]. A comment names the arguments with which its line runs.
#include "hazard.h"

APART void for_a(void) { sink += 1; }  // runs: a
APART void for_b(void) { sink += 2; }  // runs: b
APART void never(void) { sink += 3; }  // runs:

APART void leave(int status) {
    printf("%u\n", sink);  // runs: a b
    exit(status);          // runs: a b
}

int main(int argc, char **argv) {
    char choice = argv[1][0];  // runs: a b
    if (choice == 'a')         // branches
        for_a();               // runs: a
    for (int i = 0; i < 50; i++) {
        if (choice == 'b')
            for_b();  // runs: b
        else
            sink += 4;  // runs: a
    }
    if (argc > 5)
        never();  // runs:
    leave(0);     // runs: a b
    sink += 5;    // runs:
}
