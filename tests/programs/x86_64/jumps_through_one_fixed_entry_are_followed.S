// Where a compiler knows the index, it loads that entry alone.
//@ build: gcc
//@ build: gcc -no-pie
//@ with: exercise.c
//@ counts: complete
#include "assembly.h"

// `fixed` is the jump for indexes from 10 on.
.macro routine name, fixed:vararg
ROUTINE(\name)
    cmp rdi, 10
    jae 3f
    cmp edi, 1
    ja 4f
    mov edi, edi
    lea rdx, [rip + \name\()_table]
    movsxd rax, dword ptr [rdx + 4 * rdi]
    add rax, rdx
    jmp rax
3:  \fixed
    .p2align 4
1:  mov eax, 1
    jmp 5f
    .p2align 4
2:  mov eax, 2
    jmp 5f
4:  xor eax, eax
5:  add rax, 10
    ret
END(\name)
    .section .rodata
    .p2align 2
\name\()_table: .long 1b - \name\()_table, 2b - \name\()_table
    .section .data.rel.ro, "aw"
    .p2align 3
\name\()_labels: .quad 1b, 2b
    .text
.endm

.macro by_address table
    movsxd rax, dword ptr [rip + \table + 4]
    lea rdx, [rip + \table]
    add rax, rdx
    jmp rax
.endm

.macro by_base table
    lea rdx, [rip + \table]
    movsxd rax, dword ptr [rdx + 4]
    add rax, rdx
    jmp rax
.endm

.macro by_constant_index table
    mov ecx, 1
    lea rdx, [rip + \table]
    movsxd rax, dword ptr [rdx + 4 * rcx]
    add rax, rdx
    jmp rax
.endm

.macro by_label labels
    jmp [rip + \labels + 8]
.endm

routine first, by_address first_table
routine second, by_base second_table
routine third, by_constant_index third_table
routine fourth, by_label fourth_labels
