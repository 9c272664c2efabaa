// A procedure ends in a call, and runs on into the next one with flags that the callee set or kept.
//@ build: gcc
//@ with: exercise.c
#include "assembly.h"

    .p2align 4
BEGIN(compares)
    cmp edi, 7
    jz 1f
    mov edx, 1
    ret
1:  mov edx, 2
    ret
END(compares)

    .p2align 4
BEGIN(keeps)
    mov edx, 3
    ret
END(keeps)

ROUTINE(set_by_the_callee)
    mov eax, 0
    call compares
END(set_by_the_callee)
BEGIN(reads_what_was_set)
    setz al
    movzx eax, al
    ret
END(reads_what_was_set)

ROUTINE(kept_by_the_callee)
    xor eax, eax
    cmp edi, 9
    jb 1f
    mov edx, 4
1:  call keeps
END(kept_by_the_callee)
BEGIN(reads_what_was_kept)
    setz al
    movzx eax, al
    ret
END(reads_what_was_kept)
