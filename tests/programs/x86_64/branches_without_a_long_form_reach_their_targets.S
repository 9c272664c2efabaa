// Probes push the targets of `jrcxz`, `jecxz` and the `loop` family out of reach.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: plain=20 conditional=20
#include "assembly.h"

.macro many_blocks
    .rept 13
    test cl, 1
    jz . + 5
    inc rax
    .endr
.endm

ROUTINE(plain)
    xor eax, eax
    lea rcx, [rdi - 1]
    jrcxz 2f
1:  many_blocks
    loop 1b
2:  ret
END(plain)

ROUTINE(conditional)
    xor eax, eax
    lea rcx, [rdi - 1]
    jecxz 2f
1:  many_blocks
    cmp eax, 50
    loopne 1b
2:  adc rax, rcx
    ret
END(conditional)
