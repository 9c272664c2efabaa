// A TLS descriptor call changes only x0, x30 and the flags, and a block ends at it.
#include "registers.h"
#ifndef NAME
#define NAME in_library
#endif

BEGIN(NAME)
    ENTER
    fill_registers
    adrp x0, :tlsdesc:variable
    ldr x1, [x0, :tlsdesc_lo12:variable]
    add x0, x0, :tlsdesc_lo12:variable
    .tlsdesccall variable
    blr x1
    mrs x1, tpidr_el0
    ldr x30, [x1, x0]
    tbz x2, 0, 1f
    add x30, x30, x3
1:  str x30, [x1, x0]
    subs x0, x30, 100
    mov x1, 0
    fold_registers
    LEAVE
    ret
END(NAME)

    .section .tdata, "awT"
    .balign 8
variable: .quad 5
    .text
