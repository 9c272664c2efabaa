// One procedure loads another's first bytes, and a symbol that claims to be a procedure is a table.
//@ build: gcc
//@ with: exercise.c
//@ counts: exact
//@ skipped: examined
#include "assembly.h"

ROUTINE(examined)
    lea rax, [rdi + 1000]
    ret
END(examined)

ROUTINE(examiner)
    mov eax, dword ptr [rip + examined]
    lea rdx, [rip + constants]
    and edi, 7
    add al, [rdx + rdi]
    ret
END(examiner)

    .type constants, @function
constants: .byte 0x48, 0x31, 0xc0, 0x48, 0xff, 0xc0, 0x90, 0xc3
    .size constants, . - constants
