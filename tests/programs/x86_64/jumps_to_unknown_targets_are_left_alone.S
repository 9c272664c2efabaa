// Targets are a base plus a multiple of a stride, or are decoded at run time. No table lists them.
//@ build: gcc
//@ with: exercise.c
//@ counts: exact
//@ skipped: by_stride scrambled
//@ entered: callee=20
#include "assembly.h"

ROUTINE(by_stride)
    lea rcx, [rdi + rdi * 2]
    lea rdx, [rip + 1f]
    add rdx, rcx
    xor eax, eax
    jmp rdx
1:  .rept 21
    inc rax
    .endr
    jmp callee
END(by_stride)

BEGIN(callee)
    imul rax, rax, 1001
    ret
END(callee)

ROUTINE(scrambled)
    mov rax, rdi
    and edi, 1
    lea rdx, [rip + 9f]
    movzx ecx, byte ptr [rdx + rdi]
    xor ecx, [rip + key]
    lea rdx, [rip + 1f]
    add rdx, rcx
    jmp rdx
1:  inc eax
2:  inc eax
3:  ret
END(scrambled)

    .section .rodata
9:  .byte (2b - 1b) ^ 0x55, (3b - 1b) ^ 0x55
    .data
key: .long 0x55
