// The decoder knows neither. SVE instructions read and write general registers and flags as well.
//@ build: gcc
//@ cpu: max
//@ with: exercise.c
//@ counts: complete
//@ moved: scalable reads_scalars copies
//@ entered: scalable=20 reads_scalars=20 copies=20
#include "assembly.h"
    .arch armv8.8-a+sve

ROUTINE(scalable)
    mov x16, 0
    mov z0.d, 0
    whilelo p0.d, x16, x0
1:  index z1.d, x16, 3
    add z0.d, p0/m, z0.d, z1.d
    incd x16
    whilelo p0.d, x16, x0
    tbz x0, 0, 2f
    add z0.d, z0.d, 1
2:  b.first 1b
    cntb x17
    ptrue p1.d
    lastb x9, p1, z0.d
    tbz x0, 1, 3f
    add x9, x9, x17
3:  uaddv d0, p1, z0.d
    fmov x0, d0
    add x0, x0, x9
    ret
END(scalable)

// Only SVE instructions use these registers after the branch, so to the decoder they look dead.
ROUTINE(reads_scalars)
    .irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18
    add x\n, x0, \n
    .endr
    mov z0.d, 0
    tbz x0, 0, 1f
    mov z0.d, 7
1:  .irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18
    dup z1.d, x\n
    add z0.d, z0.d, z1.d
    mov x\n, 0
    .endr
    fmov x0, d0
    ret
END(reads_scalars)

// As in glibc, these wait behind a feature test. QEMU 7 could not run them.
ROUTINE(copies)
    adrp x3, has_mops
    ldrb w3, [x3, :lo12:has_mops]
    cbz w3, 1f
    cpyfp [x0]!, [x1]!, x2!
    cpyfm [x0]!, [x1]!, x2!
    cpyfe [x0]!, [x1]!, x2!
    setp [x0]!, x2!, x1
    setm [x0]!, x2!, x1
    sete [x0]!, x2!, x1
1:  add x0, x0, 1000
    ret
END(copies)

    .lcomm has_mops, 1
