// On Windows, longjmp unwinds each frame that it leaves. A large frame is probed by a call inside its prologue.
//@ build: msvc -O2 -Xclang -cfguard -Wl,/guard:cf
//@ build: msvc -O0
//@ with: guard.S
//@ entered: large=3 sized=3
#include "api.h"

typedef struct { _Alignas(16) char bytes[256]; } jump_buffer[1];
int _setjmp(void *);
IMPORTED __attribute__((noreturn)) void longjmp(void *, int);
static jump_buffer back;

NOINLINE int sized(int size) {
    volatile char *bytes = __builtin_alloca(size);
    bytes[0] = size >> 12;
    if (size > 5000) longjmp(back, bytes[0]);
    return bytes[0];
}

static int (*volatile pointer)(int) = sized;

NOINLINE int large(int size) {
    volatile char bytes[600000];
    bytes[size] = 1;
    __try {
        return pointer(size) + bytes[size];
    } __finally {
        printf("leaving with %d\n", size);
    }
}

int main(void) {
    for (volatile int round = 1; round <= 3; round++) {
        int value = _setjmp(back);
        __try {
            printf("%d\n", value ? -value : large(4096 * round));
        } __except (1) {
            printf("failed\n");
        }
    }
    return 0;
}
