// Each read starts in one procedure and ends in the next. The procedures after those still move.
//@ build: gcc -O2
//@ build: gcc -O0 -no-pie -fno-pie
//@ build: clang-19 -O2 -fuse-ld=lld
//@ build[aarch64]: gcc -O2
//@ skipped: looped_next passed_next written_next words_next
//@ entered: main=1 looped_last=1 passed_last=1 written_last=1
#include <unistd.h>

#include "faults.h"

#define PROCEDURE(name) FUNCTION(name, ".rept 2\n" CLEAR CLEAR ".endr; ret\n") ".p2align 7\n"
#define GROUP(name) \
    __asm__(".text; .p2align 7\n" PROCEDURE(name) PROCEDURE(name##_next) PROCEDURE(name##_last)); \
    HIDDEN void name(void), name##_next(void), name##_last(void);
GROUP(looped) GROUP(passed) GROUP(written) GROUP(words)

APART unsigned in_a_loop(void) {
    unsigned digest = 0;
    for (int i = 0; i < 160; i++) digest = digest * 33 + ((const unsigned char *)looped)[i];
    return digest;
}

APART unsigned hash(const unsigned char *bytes, size_t size) {
    unsigned digest = 0;
    while (size--) digest = digest * 33 + *bytes++;
    return digest;
}

APART unsigned by_words(const unsigned *next, size_t count) {
    unsigned digest = 0;
    while (count--) digest = digest * 33 + *next++;
    return digest;
}

int main(void) {
    CHECK(write(1, written, 150) == 150);
    printf("%x\n", in_a_loop());
    printf("%x\n", hash((void *)passed, 160));
    printf("%x\n", by_words((void *)words, 40));
    looped_next(), passed_next(), written_next(), words_next();
    looped_last(), passed_last(), written_last();
}
