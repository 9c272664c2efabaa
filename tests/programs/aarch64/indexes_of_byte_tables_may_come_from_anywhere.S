// LLVM neither checks nor extends the index of a `match`. Its register may have held a constant or an address of code.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: sometimes_constant=20 from_a_shared_slot=20
#include "assembly.h"

.macro dispatch name, first, otherwise, last
ROUTINE(\name)
    sub sp, sp, 16
    .cfi_def_cfa_offset 16
    \first
    cmp x0, 1000
    b.hi 5f
    \otherwise
5:  \last
    adrp x1, .L\name
    add x1, x1, :lo12:.L\name
    adr x3, 1f
    ldrb w4, [x1, x2]
    add x3, x3, x4, lsl 2
    br x3
1:  add x0, x0, 1000
2:  add x0, x0, x0, lsl 2
3:  eor x0, x0, 0xff
4:  add sp, sp, 16
    .cfi_def_cfa_offset 0
    ret
END(\name)
    .pushsection .rodata
.L\name: .byte (3b - 1b) / 4, 0, (4b - 1b) / 4, (2b - 1b) / 4, 0xff
    .popsection
.endm

dispatch sometimes_constant, "mov x2, 2", "and x2, x0, 3"
dispatch from_a_shared_slot, "adr x2, sometimes_constant; str x2, [sp]", "str x0, [sp]", "ldr x2, [sp]; and x2, x2, 3"
