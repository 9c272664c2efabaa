// Narrow entries, scaled and signed, which no longer fit once probes spread the cases out.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: bytes=20 half_words=20 two_levels=20
#include "assembly.h"

ROUTINE(bytes)
    and edi, 3
    lea rdx, [rip + .Lbytes]
    movzx ecx, byte ptr [rdx + rdi]
    lea rdx, [rip + 1f]
    lea rdx, [rdx + rcx * 2]
    mov rax, rdi
    jmp rdx
    .balign 2
1:  add rax, 1000
2:  imul rax, rax, 1001; nop
3:  .rept 36
    test al, 1; jz . + 3; nop
    .endr
4:  add rax, 1002
    ret
END(bytes)
    .section .rodata
.Lbytes: .byte (4b - 1b) / 2, 0, (3b - 1b) / 2, (2b - 1b) / 2
    .text

ROUTINE(half_words)
    mov rax, rdi
    cmp edi, 2
    ja 3f
    mov edi, edi
    lea rdx, [rip + .Lhalf_words]
    movsx rcx, word ptr [rdx + rdi * 2]
    lea rdx, [rip + 2f]
    add rdx, rcx
    jmp rdx
1:  add rax, 1000
2:  imul rax, rax, 1001
3:  xor rax, 1002
    ret
END(half_words)
    .section .rodata
.Lhalf_words: .short 0, 1b - 2b, 3b - 2b
    .text

// The bounds check is for the table of bytes; the table of targets is shorter.
ROUTINE(two_levels)
    mov rax, rdi
    cmp rdi, 7
    ja 3f
    lea rdx, [rip + .Lclasses]
    movzx ecx, byte ptr [rdx + rdi]
    lea rdx, [rip + .Ltargets]
    movsxd rcx, dword ptr [rdx + rcx * 4]
    add rcx, rdx
    jmp rcx
1:  add rax, 1000
2:  imul rax, rax, 1001
3:  xor rax, 1002
    ret
END(two_levels)
    .section .rodata
.Ltargets: .long 1b - .Ltargets, 2b - .Ltargets, 3b - .Ltargets
.Lclasses: .byte 2, 0, 1, 1, 0, 2, 1, 0
