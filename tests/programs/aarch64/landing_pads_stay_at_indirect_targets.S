// BTI is enforced here, for each kind of landing pad and each way to reach it.
//@ build: gcc -mbranch-protection=standard -nostartfiles -Wl,-z,force-bti
//@ build: clang-19 -mbranch-protection=standard -nostartfiles -fuse-ld=lld -Wl,-z,force-bti
//@ cpu: max
//@ with: exercise.c guarded_start.S
//@ counts: complete
//@ entered: for_calls=40 for_both=40 signs_with_a=20 signs_with_b=20 by_table=20 by_label=20 without_a_pad=20
#include "registers.h"

ROUTINE(for_calls)
    bti c
    ret
END(for_calls)

ROUTINE(for_both)
    bti jc
    add x0, x0, 1000
    ret
END(for_both)

// `bti c` admits a jump only through x16 or x17.
ROUTINE(tail_through_x16)
    bti c
    adr x16, for_calls
    br x16
END(tail_through_x16)

ROUTINE(tail_through_x1)
    bti c
    adr x1, for_both
    br x1
END(tail_through_x1)

// An instruction that signs the return address is a landing pad too.
ROUTINE(signs_with_a)
    paciasp
    .cfi_negate_ra_state
    ENTER
    bl without_a_pad
    LEAVE
    autiasp
    .cfi_negate_ra_state
    ret
END(signs_with_a)

ROUTINE(signs_with_b)
    .cfi_b_key_frame
    pacibsp
    .cfi_negate_ra_state
    tbz x0, 0, 1f
    add x0, x0, 1001
1:  .inst 0xd65f0fff  // retab
END(signs_with_b)

BEGIN(without_a_pad)
    add x0, x0, 1002
    ret
END(without_a_pad)

ROUTINE(by_table)
    bti c
    and w2, w0, 1
    adrp x1, .Ltable
    add x1, x1, :lo12:.Ltable
    ldrb w1, [x1, w2, uxtw]
    adr x2, 1f
    add x1, x2, w1, sxtb 2
    br x1
1:  bti j
    add x0, x0, 1003
2:  bti j
    ret
END(by_table)
    .section .rodata
.Ltable: .byte (2b - 1b) / 4, 0
    .text

ROUTINE(by_label)
    bti c
    and x2, x0, 1
    adrp x1, labels
    add x1, x1, :lo12:labels
    ldr x1, [x1, x2, lsl 3]
    br x1
1:  bti j
    add x0, x0, 1004
2:  bti j
    ret
END(by_label)
    .data
    .balign 8
labels: .quad 1b, 2b
