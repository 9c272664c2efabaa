// A branch skips a prefix; another lands inside an immediate.
//@ build: gcc
//@ with: exercise.c
//@ counts: exact
#include "assembly.h"

ROUTINE(skips_a_prefix)
    test dil, 1
    jz 1f
    .byte 0xf0
1:  add qword ptr [rip + total], rdi
    mov rax, [rip + total]
    ret
END(skips_a_prefix)

ROUTINE(lands_in_an_immediate)
    mov eax, edi
    test dil, 1
    jz 1f
    .byte 0x05  // add eax, with the next four bytes as its operand
1:  inc eax
    neg eax
    ret
END(lands_in_an_immediate)

    .lcomm total, 8
