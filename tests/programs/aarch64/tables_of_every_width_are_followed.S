// The dispatch sequences of GCC and Clang. Byte entries no longer fit once probes spread the cases out.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: gcc_bytes=20 gcc_half_words=20 gcc_words=20 clang_bytes=20 clang_half_words=20 clang_words=20
#include "assembly.h"

#define CHECKED(table) cmp w0, 3; b.hi 4f; adrp x1, table; add x1, x1, :lo12:table
#define LONG_CASE(tests) .rept tests; tbz x0, 0, . + 8; add x0, x0, 6; .endr
#define TABLE(name, entries...) .pushsection .rodata; .balign 4; name: entries; .popsection
#define SCALED(base) (3f - base) / 4, (1b - base) / 4, (4f - base) / 4, (2f - base) / 4

// GCC's entries are signed, and count instructions from just after the jump.
.macro gcc_shape name, entry, load, scale, extend, tests
ROUTINE(\name)
    CHECKED(.L\name)
    b 5f
1:  add x0, x0, 1000
    b 4f
5:  \load w1, [x1, w0, uxtw \scale]
    adr x2, 2f
    add x1, x2, w1, \extend 2
    br x1
    TABLE(.L\name, \entry SCALED(2f))
2:  LONG_CASE(\tests)
3:  lsl x0, x0, 5
4:  add x0, x0, 1
    ret
END(\name)
.endm
gcc_shape gcc_bytes, .byte, ldrb, , sxtb, 62
gcc_shape gcc_half_words, .hword, ldrh, 1, sxth, 200
gcc_shape gcc_words, .word, ldr, 2, sxtw, 3

// Clang's are unsigned, and count from the first case.
.macro clang_shape name, entry, load, scale, tests
ROUTINE(\name)
    CHECKED(.L\name)
    mov w8, w0
    adr x10, 1f
    \load w11, [x1, x8, lsl \scale]
    add x10, x10, x11, lsl 2
    br x10
1:  add x0, x0, 1000
    TABLE(.L\name, \entry SCALED(1b))
2:  LONG_CASE(\tests)
3:  lsl x0, x0, 5
4:  add x0, x0, 1
    ret
END(\name)
.endm
clang_shape clang_bytes, .byte, ldrb, 0, 126
clang_shape clang_half_words, .hword, ldrh, 1, 200

// Its words count bytes from the `adr`.
ROUTINE(clang_words)
    CHECKED(.Lclang_words)
    mov w8, w0
5:  adr x10, 5b
    ldrsw x11, [x1, x8, lsl 2]
    add x10, x10, x11
    br x10
1:  add x0, x0, 1000
2:  LONG_CASE(3)
3:  lsl x0, x0, 5
4:  add x0, x0, 1
    ret
    TABLE(.Lclang_words, .word 3b - 5b, 1b - 5b, 4b - 5b, 2b - 5b)
END(clang_words)
