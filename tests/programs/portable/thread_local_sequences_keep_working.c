// The linker relaxes the program's general sequences to shorter ones, padded with prefixes.
//@ build: gcc -O2 -fPIC
//@ build: gcc -O2 -fPIC -fno-plt -no-pie
//@ build: clang-19 -O2 -fPIC -fuse-ld=lld
//@ build[aarch64]: gcc -O2 -fPIC
//@ build[aarch64]: gcc -O2 -fPIC -mtls-dialect=trad
//@ build[aarch64]: clang-19 -O2 -fuse-ld=lld -fPIC
//@ library: thread_locals.c
//@ counts: complete
//@ entered: own_locals=12 library_locals=12
#include <pthread.h>

#include "hazard.h"

extern __thread long exported;
__thread long own = 3;
static __thread long first = 1, second;
long library_locals(long a, long b, long c, double d);

APART long own_locals(long n) { return n % 2 ? (own += exported) : (first += n) + (second += own); }

static void *work(void *unused) {
    for (long n = 0; n < 6; n++) printf("%ld\n", library_locals(n, own_locals(n), n * 3, n * 1.5));
    return unused;
}

int main(void) {
    pthread_t thread;
    work(NULL);
    pthread_create(&thread, NULL, work, NULL);
    pthread_join(thread, NULL);
}
