// The popped address leads to data, and equals the one that a relocation gives.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: finds_data=20 compares=20
#include "assembly.h"

ROUTINE(finds_data)
    call 1f
1:  pop rax
    and edi, 3
    movzx eax, byte ptr [rax + rdi + (2f - 1b)]
    ret
2:  .byte 11, 22, 33, 44
END(finds_data)

ROUTINE(compares)
    cmp edi, 7
    call 1f
1:  pop rax
    sbb rax, [rip + known]
    ret
END(compares)

    .data
known: .quad compares
