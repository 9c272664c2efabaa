// A negative index, a check on memory, and one jump that serves two tables.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: negative_index=20 checked_in_memory=20 either_table=20
#include "assembly.h"

#define CASES 1: add rax, 1000; 2: imul rax, rax, 1001; 3: xor rax, 1002; 4: ret
#define JUMP(index) movsxd rcx, dword ptr [rdx + index * 4]; add rcx, rdx; jmp rcx

ROUTINE(negative_index)
    mov rax, rdi
    and edi, 3
    sub rdi, 2
    lea rdx, [rip + 9f]
    JUMP(rdi)
    CASES
END(negative_index)
    .section .rodata
    .long 1b - 9f, 2b - 9f
9:  .long 3b - 9b, 4b - 9b
    .text

ROUTINE(checked_in_memory)
    mov rax, rdi
    mov [rsp - 8], edi
    cmp dword ptr [rsp - 8], 3
    ja 4f
    mov esi, [rsp - 8]
    lea rdx, [rip + 9f]
    JUMP(rsi)
    CASES
END(checked_in_memory)
    .section .rodata
9:  .long 4b - 9b, 3b - 9b, 2b - 9b, 1b - 9b
    .text

ROUTINE(either_table)
    mov rax, rdi
    lea rdx, [rip + 8f]
    lea rsi, [rip + 9f]
    test dil, 2
    cmovnz rdx, rsi
    and edi, 1
    JUMP(rdi)
    CASES
END(either_table)
    .section .rodata
8:  .long 1b - 8b, 4b - 8b
9:  .long 3b - 9b, 2b - 9b
