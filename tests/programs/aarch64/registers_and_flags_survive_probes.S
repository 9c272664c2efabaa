// Nothing is free at a branch: no general register, no flag and no vector.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: every_register=20 each_flag=20 carry_round_a_loop=20 vectors=20 link_register_as_data=20
#include "registers.h"

#define SAVED 19,20,21,22,23,24,25,26,27,28,29,30
#define DIAMOND(bit) tbz x0, bit, 1f; add x0, x0, 64; b 2f; 1: eor x0, x0, 128; 2:

ROUTINE(every_register)
    sub sp, sp, 96
    .cfi_def_cfa_offset 96
    .irp n, SAVED
    str x\n, [sp, (\n - 19) * 8]
    .cfi_rel_offset x\n, (\n - 19) * 8
    add x\n, x0, \n
    .endr
    fill_registers
    cmp x0, 11
    DIAMOND(0)
    DIAMOND(1)
    fold_registers
    .irp n, SAVED
    eor x0, x\n, x0, ror 5
    ldr x\n, [sp, (\n - 19) * 8]
    .cfi_restore x\n
    .endr
    add sp, sp, 96
    .cfi_def_cfa_offset 0
    ret
END(every_register)

// All sixteen states, some of which no comparison gives. `ccmp` both reads and writes them.
ROUTINE(each_flag)
    lsl x1, x0, 28
    msr nzcv, x1
    DIAMOND(0)
    mrs x2, nzcv
    DIAMOND(1)
    ccmp x0, 9, 5, vs
    DIAMOND(2)
    mrs x1, nzcv
    add x0, x0, x1
    add x0, x0, x2, lsr 8
    ret
END(each_flag)

ROUTINE(carry_round_a_loop)
    mov x1, x0
    mov x2, -3
    cmp x0, 9
1:  adcs x0, x0, x2
    sub x1, x1, 1
    cbnz x1, 1b
    ret
END(carry_round_a_loop)

ROUTINE(vectors)
    .irp n, 0,1,2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
    add x1, x0, \n
    dup v\n\().4s, w1
    .endr
    fill_registers
    fcmp s0, s1
    DIAMOND(0)
    fold_registers
    .irp n, 1,2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
    mla v0.4s, v0.4s, v\n\().4s
    add v0.4s, v0.4s, v\n\().4s
    .endr
    addp d0, v0.2d
    fmov x1, d0
    add x0, x0, x1
    ret
END(vectors)

ROUTINE(link_register_as_data)
    mov x17, x30
    .cfi_register x30, x17
    add x30, x0, 5
    DIAMOND(0)
    mul x0, x30, x0
    ret x17
END(link_register_as_data)
