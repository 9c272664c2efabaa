// The C++ around `subject`, whose exception tables are written by hand.
#include "api.h"

extern "C" {
int subject(int);
NOINLINE void destroy(int *object) { printf("destroying %d\n", *object); }
NOINLINE void note_cookie(int cookie) { printf("the cookie is at %#x\n", cookie); }

NOINLINE int may_throw(int x) {
    if (x % 4 == 1 || x == 106) throw x;
    if (x % 4 == 3) throw 'c';
    return x;
}
}

int main() {
    for (int x = 0; x < 8; x++) {
        try {
            printf("%d\n", subject(x));
        } catch (char) {
            printf("a character passed\n");
        } catch (int e) {
            printf("%d passed\n", e);
        }
    }
    return 0;
}
