// The target is a base plus a multiple of a stride, as in hand-written copying loops. No table lists it.
//@ build: gcc
//@ with: exercise.c
//@ counts: exact
//@ entered: callee=20
#include "assembly.h"

ROUTINE(by_stride)
    adr x1, 1f
    add x1, x1, x0, lsl 2
    br x1
1:  .rept 21
    add x0, x0, x0, lsl 1
    .endr
    b callee
END(by_stride)

BEGIN(callee)
    add x0, x0, 1001
    ret
END(callee)
