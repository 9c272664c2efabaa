// Each branch is at the limit of its reach, with blocks in between that need probes.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: test_bit=20 compare_and_condition=20
#include "registers.h"

// Exactly this many instructions, of which few run.
.macro filler instructions
    .rept 20
    tbz x0, 2, . + 8
    add x0, x0, 8
    .endr
    tbz x0, 63, . + 8
    b . + 8
    b . + 4 * (\instructions - 42)
    .rept \instructions - 43
    add x0, x0, 1
    .endr
.endm

ROUTINE(test_bit)
    fill_registers
    cmp x0, 9
1:  tbz x0, 1, 2f
    filler 8190
2:  sub x1, x1, 8
    tbz x1, 63, 1b
    fold_registers
    ret
END(test_bit)

ROUTINE(compare_and_condition)
    fill_registers
    and x2, x0, 1
    cmp x0, 9
    cbz x2, 2f
    b.hi 3f
    filler 262141
2:  sub x1, x1, 8
3:  fold_registers
    ret
END(compare_and_condition)
