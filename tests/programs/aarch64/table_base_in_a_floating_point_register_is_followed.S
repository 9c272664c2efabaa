// Short of registers, GCC parks a hoisted base in a floating-point one, or on the stack.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: in_a_vector=20 on_the_stack=20 in_the_frame=20
#include "assembly.h"

.macro dispatch_loop name, park, fetch, leave
ROUTINE(\name)
    sub sp, sp, 16
    .cfi_def_cfa_offset 16
    adrp x1, .L\name
    add x1, x1, :lo12:.L\name
    \park
    mov x3, x0
5:  and w2, w3, 3
    cmp w2, 2
    b.hi 4f
    \fetch
    ldrb w1, [x1, w2, uxtw]
    adr x2, 1f
    add x1, x2, w1, sxtb 2
    br x1
1:  add x0, x0, 1000
2:  add x0, x0, x0, lsl 2
3:  eor x0, x0, 0xff
4:  subs x3, x3, 1
    b.ne 5b
    \leave
    add sp, sp, 16
    .cfi_def_cfa_offset 0
    ret
END(\name)
    .pushsection .rodata
.L\name: .byte (3b - 1b) / 4, 0, (2b - 1b) / 4
    .popsection
.endm

dispatch_loop in_a_vector, "fmov d7, x1", "fmov x1, d7"
dispatch_loop on_the_stack, "str x1, [sp, 8]", "ldr x1, [sp, 8]"
dispatch_loop in_the_frame, "str x29, [sp]; mov x29, sp; str x1, [x29, 8]", "ldr x1, [x29, 8]", "ldr x29, [sp]"
