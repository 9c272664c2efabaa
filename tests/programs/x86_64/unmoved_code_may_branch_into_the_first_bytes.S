// The procedure that stays behind jumps to the third byte of another, where its jump would be.
//@ build: gcc
//@ with: exercise.c
//@ counts: exact
//@ skipped: stays
#include "assembly.h"

ROUTINE(target)
    inc edi
.Lthird_byte:
    lea rax, [rdi + 1000]
    ret
END(target)

ROUTINE(stays)
    test rdi, rdi
    jns .Lthird_byte
    .byte 0x0f, 0x04
    ret
END(stays)
