// For the Cortex-A53, linkers swap one instruction for a branch to a stub, which branches back.
//@ build: gcc -Wl,--fix-cortex-a53-843419=adrp,--fix-cortex-a53-835769
//@ build: clang-19 -fuse-ld=lld -Wl,--fix-cortex-a53-843419
//@ with: exercise.c
//@ counts: complete
//@ entered: at_the_end_of_a_page=20 multiplies_after_a_load=20
#include "assembly.h"

    .balign 4096
    .rept 1022
    nop
    .endr
ROUTINE(at_the_end_of_a_page)
    adrp x1, value
    str x0, [sp, -16]!
    .cfi_def_cfa_offset 16
    ldr x2, [x1, :lo12:value]
    add x0, x0, x2
    add sp, sp, 16
    .cfi_def_cfa_offset 0
    ret
END(at_the_end_of_a_page)

ROUTINE(multiplies_after_a_load)
    cmp x0, 9
    ldr x3, [sp]
    madd x0, x0, x0, x0
    cinc x0, x0, hi
    ret
END(multiplies_after_a_load)

    .data
    .balign 8
value: .quad 1000
