// Vectors at the widest width that the machine has, the x87 stack and the rounding mode.
//@ build: gcc -O2 -march=native -mprefer-vector-width=512
//@ build: clang-19 -O2 -march=native -mprefer-vector-width=512 -fuse-ld=lld
//@ entered: blend=40 extended=40
#include <immintrin.h>
#include <pthread.h>

#include "hazard.h"

#if defined __AVX512F__
enum { LANES = 16 };
#elif defined __AVX__
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif
typedef float vector __attribute__((vector_size(LANES * 4)));

APART vector blend(vector a, vector b, vector c, vector d, int n) {
    for (; n > 0; n--) {
        if ((n + sink) % 3) a = a / 3 + b, c -= d;
        else sink = 0, b = b / 7 + c, d += a;
    }
    return a + b + c + d;
}

APART long double extended(long double a, long double b, int n) {
    for (; n > 0; n--) a = (n + sink) % 2 ? a / 3 + b : b - a;
    return a;
}

static void *work(void *unused) {
    vector lanes;
    for (int i = 0; i < LANES; i++) lanes[i] = i + 1;
    for (int n = 0; n < 20; n++) {
        vector result = blend(lanes, lanes * 2, lanes + 1, -lanes, n);
        printf("%a %a %La %x\n", result[0], result[LANES - 1], extended(n, 0.1L, n), _mm_getcsr());
    }
    return unused;
}

int main(void) {
    pthread_t thread;
    _MM_SET_ROUNDING_MODE(_MM_ROUND_UP);
    work(NULL);
    pthread_create(&thread, NULL, work, NULL);
    pthread_join(thread, NULL);
}
