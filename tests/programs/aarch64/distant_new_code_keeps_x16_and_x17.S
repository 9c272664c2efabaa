// New code is beyond a branch's 128 MiB, and the usual registers of veneers carry values each way.
//@ build: gcc
//@ build: gcc -no-pie
//@ with: exercise.c large_bss.c
//@ counts: exact
//@ skipped: stays stays_and_calls
//@ entered: by_pointer=20 calls_old_code=20 jumps_to_old_code=20 callee=40
#include "registers.h"

BEGIN(callee)
    fold_registers
    ret
END(callee)

ROUTINE(by_pointer)
    ENTER
    fill_registers
    cmp x0, 9
    adrp x1, pointer
    ldr x30, [x1, :lo12:pointer]
    mov x1, 1
    blr x30
    LEAVE
    ret
END(by_pointer)

ROUTINE(calls_old_code)
    ENTER
    fill_registers
    cmp x0, 9
    bl stays
    fold_registers
    LEAVE
    ret
END(calls_old_code)

ROUTINE(jumps_to_old_code)
    fill_registers
    cmp x0, 9
    b stays
END(jumps_to_old_code)

// These two read their own first instruction, so they cannot be moved.
BEGIN(stays)
    ldr w1, stays
    fold_registers
    ret
END(stays)

ROUTINE(stays_and_calls)
    ldr w1, stays_and_calls
    add x0, x0, x1
    ENTER
    fill_registers
    cmp x0, 9
    bl callee
    LEAVE
    ret
END(stays_and_calls)

    .data
    .balign 8
pointer: .quad callee
