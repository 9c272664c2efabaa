// Passes scalable vectors and a predicate to a procedure, in a new process and often enough to fill several chunks.
#include <arm_sve.h>
#include <sys/wait.h>
#include <unistd.h>

#include "hazard.h"

APART svint64_t twice(svint64_t x, svbool_t lanes) { return svadd_s64_m(lanes, x, x); }

int main(void) {
    long total = 0;
    int is_parent = fork() != 0;
    for (int round = 0; round < 5000; round++) total += svaddv_s64(svptrue_b64(), twice(svindex_s64(1, 1), svptrue_b64()));
    if (is_parent) wait(NULL);
    CHECK(svcntd() > 2);
    printf("%ld\n", total);
}
