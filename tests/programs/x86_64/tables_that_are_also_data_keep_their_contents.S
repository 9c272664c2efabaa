// A copy of a table will not do if the program reads the entries, or changes them.
//@ build: gcc
//@ with: exercise.c
//@ build: gcc -no-pie
//@ counts: exact
#include "assembly.h"

// Both the base and the entry are still in use after the jump.
ROUTINE(reads_its_table)
    and edi, 1
    lea rdx, [rip + 9f]
    movsxd rax, dword ptr [rdx + rdi * 4]
    lea rcx, [rdx + rax]
    jmp rcx
1:  add eax, [rdx + 8]
    add eax, 1000
2:  add eax, [rdx + 4]
    ret
END(reads_its_table)
    .section .rodata
9:  .long 1b - 9b, 2b - 9b, 12345
    .text

ROUTINE(changes_its_table)
    mov rax, rdi
    and edi, 1
    lea rdx, [rip + 9f]
    jmp [rdx + rdi * 8]
1:  lea rcx, [rip + 3f]
    mov [rip + 9f], rcx
2:  imul rax, rax, 1001
3:  xor rax, 1002
    ret
END(changes_its_table)
    .data
9:  .quad 1b, 2b
