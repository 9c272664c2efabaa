// The pools decode as plausible code, and the zeros put new code beyond a literal load's 1 MiB.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: integers=20 vectors=20 variable=20 after_a_fatal_call=20
#include "registers.h"

#define PLAUSIBLE .word 0xa9bf7bfd, 0x94000001, 0xa8c17bfd, 0xd65f03c0

ROUTINE(integers)
    ldr w1, 1f
    ldr x2, 1f + 8
    ldrsw x3, 1f
    ldr xzr, 1f
    prfm pldl1keep, 1f
    ldr x4, =0x123456789abcdef
    b 2f
    .balign 8
1:  PLAUSIBLE
2:  madd x0, x0, x1, x2
    eor x0, x0, x3, ror 9
    add x0, x0, x4
    ret
END(integers)
    .ltorg

    .balign 16
3:  PLAUSIBLE
// A vector load has no register of its own to hold an address in, and none is free.
ROUTINE(vectors)
    fill_registers
    cmp x0, 9
    ldr s0, 3b
    ldr d1, 3b + 8
    ldr q2, 3b
    fold_registers
    add v0.2d, v0.2d, v1.2d
    add v0.2d, v0.2d, v2.2d
    addp d0, v0.2d
    fmov x1, d0
    add x0, x0, x1
    ret
END(vectors)

// Not every literal is a constant that may be copied.
ROUTINE(variable)
    ldr x1, total
    add x0, x0, x1
    adr x1, total
    str x0, [x1]
    ret
END(variable)

ROUTINE(after_a_fatal_call)
    tbnz x0, 63, 2f
    ldr x1, 1f
    add x0, x0, x1
    ret
2:  bl abort
1:  PLAUSIBLE
END(after_a_fatal_call)

    .data
    .balign 8
total: .quad 1
    .lcomm zeros, 2 << 20
