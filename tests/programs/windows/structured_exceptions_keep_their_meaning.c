//@ build: msvc -O2
//@ build: msvc -O0
//@ build: clang -O2 -fms-extensions
//@ entered: fail=6 guarded=6 choose=6
#include "api.h"

static int *volatile nowhere;
static volatile int zero;

NOINLINE int fail(int how) {
    if (how == 1) return *nowhere;
    if (how == 2) return 100 / zero;
    if (how > 2) RaiseException(0xe0000000 + how, 0, 0, 0);
    return how;
}

// 1 catches, 0 searches on, and -1 resumes.
NOINLINE int choose(unsigned code, int is_outer) {
    printf("filter %d sees %#x\n", is_outer, code);
    return code == 0xe0000004 ? -1 : is_outer || code != 0xe0000003;
}

NOINLINE int guarded(int how) {
    int result = 0;
    __try {
        __try {
            result = fail(how);
        } __except (choose(_exception_code(), 0)) {
            // The `__finally` must not run yet, since this is still inside its `__try`.
            printf("caught inside\n");
            result = -how;
        }
    } __finally {
        printf("finally %d, abnormal %d\n", result, _abnormal_termination());
    }
    return result;
}

int main(void) {
    for (int how = 0; how < 6; how++) {
        __try {
            printf("%d\n", guarded(how));
        } __except (choose(_exception_code(), 1)) {
            printf("caught outside\n");
        }
    }
    return 0;
}
