// An immediate after the displacement, prefixes on branches, and operands of pushes, calls and jumps.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: operands=20 callee=20 tail=20
#include "assembly.h"

ROUTINE(operands)
    mov dword ptr [rip + cell], 0x12345678
    add word ptr [rip + cell], 0x1234
    xor byte ptr [rip + cell + 1], dil
    imul eax, [rip + cell], 1000
    pshufd xmm0, [rip + cell], 0x1b
    pextrd edx, xmm0, 3
    shld [rip + cell], edx, 3
    lock xadd [rip + cell], eax
    push [rip + cell]
    pop [rip + cell + 8]
    lea edx, [rip + cell]
    lea rcx, [rip + cell]
    sub edx, ecx
    add rax, rdx
    cmp byte ptr [rip + cell + 8], 0x40
    .byte 0x3e; jb 1f
    bnd call [rip + pointers]
    bnd jmp 2f
1:  .byte 0x67; call callee
2:  test rdi, rdi
    jns 3f
    xbegin 3f
    xend
3:  jmp [rip + pointers + 8]
END(operands)

BEGIN(callee); add rax, 1001; rep ret; END(callee)
BEGIN(tail); push rax; call 1f; ret; 1: add rax, [rsp + 8]; ret 8; END(tail)

    .data
    .balign 16
cell: .quad 0, 0
pointers: .quad callee, tail
