// No register, no flag and no word of the red zone is free at these branches.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: all_registers=20 full_red_zone=20 partial_writes=20
#include "assembly.h"

#define OTHERS rbx, rcx, rdx, rsi, rbp, r8, r9, r10, r11, r12, r13, r14, r15

ROUTINE(all_registers)
    .irp saved, rbx, rbp, r12, r13, r14, r15
    push \saved
    .endr
    imul rax, rdi, 0x1234567
    .irp other, OTHERS
    lea rax, [rax + rax * 2 + 1]
    mov \other, rax
    .endr
    cmp rdi, 11
    jz 1f
    lea rax, [rax * 4]
1:  jc 2f
    not rax
2:  adc rax, rdi
    .irp other, OTHERS
    imul rax, rax, 33
    add rax, \other
    .endr
    .irp saved, r15, r14, r13, r12, rbp, rbx
    pop \saved
    .endr
    ret
END(all_registers)

ROUTINE(full_red_zone)
    mov rcx, -16
1:  lea rax, [rdi + rcx]
    mov [rsp + rcx * 8], rax
    inc rcx
    jnz 1b
    cmp rdi, 5
    jz 2f
    not qword ptr [rsp - 16]
2:  mov rcx, -16
3:  rcl rax, 1
    adc rax, [rsp + rcx * 8]
    inc rcx
    jnz 3b
    ret
END(full_red_zone)

// A write to part of a register, or one that may not happen, leaves the rest live.
ROUTINE(partial_writes)
    imul rax, rdi, 0x1234567
    mov rcx, rax
    mov rdx, rax
    mov rsi, rax
    mov r11, rax
    xor r8d, r8d
    cmp edi, 9
    jz 1f
    not rdi
1:  mov al, 1
    mov cx, 2
    setc dh
    cmovc rsi, rdi
    bsf r11, r8
    .irp other, rcx, rdx, rsi, r11
    imul rax, rax, 33
    add rax, \other
    .endr
    ret
END(partial_writes)
