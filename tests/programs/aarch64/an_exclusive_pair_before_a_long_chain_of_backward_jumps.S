// Liveness gives up on the chain, and must still know where the pair ends.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
#include "assembly.h"

ROUTINE(chain)
    str x0, [sp, #-16]!
1:  ldxr x9, [sp]
    add x9, x9, #1
    stxr w10, x9, [sp]
    cbnz w10, 1b
    add sp, sp, #16
    b 3f
2:  mov x0, x9
    ret
    b 2b
    .rept 300
    b . - 4
    .endr
3:  b . - 4
END(chain)
