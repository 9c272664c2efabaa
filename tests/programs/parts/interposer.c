// Wraps a procedure of the C library. `RTLD_NEXT` goes by the caller's return address.
#include <dlfcn.h>

#include "hazard.h"

APART long a64l(const char *text) {
    long (*next)(const char *) = dlsym(RTLD_NEXT, "a64l");
    CHECK(next && next != a64l);
    return next(text) + 1000;
}
