// Keeps SVE's registers across calls of two procedures that use none, in streaming mode and outside it, and exits
// with 0 if they are still the same.
        .arch armv8.5-a+sve
        .text
        .macro procedure name
        .globl \name
        .type \name, %function
\name:  .cfi_startproc
        .endm
        .macro end name
        .cfi_endproc
        .size \name, . - \name
        .endm

        .irp name, with_vectors, with_panic
        procedure \name
        nop
        ret
        end \name
        .endr

        .macro for_vectors what
        .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
        \what z\n, \n
        .endr
        .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
        \what p\n, (\n + 8)
        .endr
        .endm
        .macro load register, slot
        ldr \register, [x9, #\slot, mul vl]
        .endm
        .macro store register, slot
        str \register, [x9, #\slot, mul vl]
        .endm
        .macro address register, symbol
        adrp \register, \symbol
        add \register, \register, :lo12:\symbol
        .endm

// Adds to x19 how many bytes do not survive the calls.
        .macro check
        address x9, before
        for_vectors load
        bl with_vectors
        bl with_panic
        address x9, after
        for_vectors store
        address x10, before
        rdvl x11, #16
        lsl x11, x11, #1
1:      sub x11, x11, #1
        ldrb w12, [x9, x11]
        ldrb w13, [x10, x11]
        cmp w12, w13
        cinc x19, x19, ne
        cbnz x11, 1b
        .endm

        procedure main
        stp x19, x30, [sp, #-16]!
        .cfi_adjust_cfa_offset 16
        .cfi_offset x19, -16
        .cfi_offset x30, -8
        mov x19, #0
        .inst 0xd503437f // smstart sm
        check
        .inst 0xd53b4249 // mrs x9, svcr
        eor x9, x9, #1
        add x19, x19, x9
        .inst 0xd503427f // smstop sm
        ptrue p0.b, vl5
        wrffr p0.b
        check
        rdffr p0.b
        cntp x9, p0, p0.b
        cmp x9, #5
        cinc x19, x19, ne
        cmp x19, #0
        cset w0, ne
        ldp x19, x30, [sp], #16
        .cfi_adjust_cfa_offset -16
        .cfi_restore x19
        .cfi_restore x30
        ret
        end main

        .data
        .balign 16
before: .set value, 1
        .rept 8192
        .byte value & 0xff
        .set value, (value * 75 + 74) % 65537
        .endr
after:  .zero 8192
        .section .note.GNU-stack, "", %progbits
