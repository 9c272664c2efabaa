// Under register pressure, compilers park a table's base wherever there is room.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: in_vector=20 in_stack_slot=20
#include "assembly.h"

.macro dispatcher name, park, fetch
    lea rdx, [rip + .L\name\()_table]
    \park
    xor eax, eax
1:  mov ecx, edi
    and ecx, 3
    \fetch
    movsxd rcx, dword ptr [rdx + rcx * 4]
    add rdx, rcx
    jmp rdx
2:  add rax, 1000
3:  imul rax, rax, 1001
4:  xor rax, 1002
5:  dec rdi
    jnz 1b
    ret
    .pushsection .rodata
.L\name\()_table: .long 3b - .L\name\()_table, 5b - .L\name\()_table, 2b - .L\name\()_table, 4b - .L\name\()_table
    .popsection
.endm

ROUTINE(in_vector)
    dispatcher in_vector, "movq xmm3, rdx", "movq rdx, xmm3"
END(in_vector)

ROUTINE(in_stack_slot)
    dispatcher in_stack_slot, "mov [rsp - 24], rdx", "mov rdx, [rsp - 24]"
END(in_stack_slot)
