// Label addresses in a table, in a variable, in the heap, and as differences.
//@ build: gcc -O2
//@ build: gcc -O0
//@ build: gcc -Os -no-pie -fno-pie
//@ build: gcc -O2 -fcf-protection=full -Wl,-z,pack-relative-relocs
//@ build: clang-19 -O2 -fuse-ld=lld
//@ build[aarch64]: gcc -O2
//@ build[aarch64]: gcc -Os -no-pie -fno-pie
//@ build[aarch64]: clang-19 -O2 -fuse-ld=lld
//@ counts: complete
//@ entered: from_table=9 from_heap=9 from_differences=9 resumable=9
#include "hazard.h"

#define OPERATIONS(NEXT)        \
    NEXT;                       \
    add: x += sink + 17; NEXT;  \
    twice: x *= 2 + sink; NEXT; \
    flip: x ^= 0xf0f; NEXT;     \
    end: return x

APART unsigned from_table(const unsigned char *code, unsigned x) {
    static const void *const labels[] = {&&add, &&twice, &&flip, &&end};
    OPERATIONS(goto *labels[*code++]);
}

// The first call hands its labels out, as threaded interpreters do.
APART unsigned from_heap(void ***labels, const unsigned char *code, unsigned x) {
    if (!*labels) {
        void **made = *labels = malloc(4 * sizeof *made);
        made[0] = &&add, made[1] = &&twice, made[2] = &&flip, made[3] = &&end;
        return 0;
    }
    OPERATIONS(goto *(*labels)[*code++]);
}

APART unsigned from_differences(const unsigned char *code, unsigned x) {
    static const short offsets[] = {&&add - &&flip, &&twice - &&flip, 0, &&end - &&flip};
    OPERATIONS(goto *(&&flip + offsets[*code++]));
}

// A label from an instruction must equal the same label from data.
APART unsigned resumable(void **state) {
    static void *volatile known = &&second;
    if (*state) goto **state;
first:
    *state = &&second;
    return sink + 100 * (*state == known);
second:
    *state = &&first;
    return sink + 2;
}

int main(void) {
    static const unsigned char code[] = {0, 1, 1, 2, 0, 2, 1, 0, 3};
    void **labels = NULL, *state = NULL;
    for (unsigned i = 0; i < 9; i++)
        printf("%u %u %u %u\n", from_table(code + i, i), from_heap(&labels, code + i, i),
               from_differences(code + i, i), resumable(&state));
}
