// Falling into the next procedure enters it. Others jump or call into the middle of a third.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: first_half=20 second_half=40 owner=20 borrower=20 caller=20
#include "assembly.h"

ROUTINE(first_half)
    imul rdi, rdi, 1000
END(first_half)
ROUTINE(second_half)
    lea rax, [rdi + 1001]
    ret
END(second_half)

ROUTINE(owner)
    lea rax, [rdi + 1002]
.Lshared:
    imul rax, rax, 1003
.Lcalled:
    xor rax, 1004
    ret
END(owner)

ROUTINE(borrower)
    mov rax, rdi
    test dil, 1
    jnz .Lshared
    ret
END(borrower)

ROUTINE(caller)
    mov rax, rdi
    call .Lcalled
    inc rax
    ret
END(caller)
