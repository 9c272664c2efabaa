// Each comparison looks like the table's bound, and is not.
//@ build: gcc
//@ with: exercise.c
//@ counts: exact
#include "assembly.h"

#define DISPATCH                                                                 \
    lea rdx, [rip + 9f]; movsxd rcx, dword ptr [rdx + rdi * 4]; add rcx, rdx; jmp rcx; \
    1: add rax, 1000; 2: imul rax, rax, 1001; 3: xor rax, 1002; 4: ret;          \
    .pushsection .rodata; 9: .long 1b - 9b, 4b - 9b, 2b - 9b, 3b - 9b; .popsection

ROUTINE(changed_after_the_check)
    mov rax, rdi
    cmp rdi, 1
    ja 4f
    add rdi, 2
    DISPATCH
END(changed_after_the_check)

ROUTINE(check_of_another_register)
    mov rax, rdi
    mov esi, edi
    shr esi, 4
    and edi, 3
    cmp esi, 1
    ja 4f
    DISPATCH
END(check_of_another_register)

ROUTINE(check_on_one_path_only)
    mov rax, rdi
    cmp rdi, 1
    jbe 5f
    and edi, 3
5:  DISPATCH
END(check_on_one_path_only)

ROUTINE(memory_changed_after_the_check)
    mov rax, rdi
    lea rsi, [rsp - 8]
    mov [rsp - 8], rdi
    cmp qword ptr [rsp - 8], 1
    ja 4f
    mov qword ptr [rsi], 3
    mov rdi, [rsp - 8]
    DISPATCH
END(memory_changed_after_the_check)
