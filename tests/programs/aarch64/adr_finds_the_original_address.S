// `adr` reaches 1 MiB, and the zeros put new code further away than that.
//@ build: gcc
//@ build: gcc -no-pie
//@ with: exercise.c
//@ counts: complete
//@ entered: of_data=20 of_a_procedure=20 of_a_label=20 after_a_call=20
#include "registers.h"

ROUTINE(of_data)
    fill_registers
    cmp x0, 9
    adr x16, odd_bytes + 1
    ldrb w16, [x16, x0]
    fold_registers
    ret
END(of_data)

ROUTINE(of_a_procedure)
    adr x1, of_data
    ldr x2, known
    sub x1, x1, x2
    add x0, x0, x1
    ret
END(of_a_procedure)

ROUTINE(of_a_label)
    adr x1, 1f
    adr x2, 2f
    tst x0, 1
    csel x1, x1, x2, eq
    br x1
1:  add x0, x0, 1000
2:  lsl x0, x0, 3
    ret
END(of_a_label)

// The return address stands in for `adr`.
ROUTINE(after_a_call)
    mov x9, x30
    .cfi_register x30, x9
    bl 1f
1:  and x0, x0, 3
    add x0, x0, x30
    ldrb w0, [x0, 2f - 1b]
    ret x9
2:  .byte 11, 22, 33, 44
END(after_a_call)

    .data
    .balign 8
known: .quad of_data
odd_bytes: .ascii "abcdefghijklmnopqrstuvwxyz"
    .lcomm zeros, 2 << 20
