// The table follows its jump, as hand-written code and some compilers have it.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: dispatch=20
#include "assembly.h"

ROUTINE(dispatch)
    mov rax, rdi
    and edi, 3
    lea rdx, [rip + 9f]
    movsxd rcx, dword ptr [rdx + rdi * 4]
    add rcx, rdx
    jmp rcx
9:  .long 1f - 9b, 2f - 9b, 3f - 9b, 4f - 9b
1:  inc eax
2:  inc eax
3:  inc eax
4:  ret
END(dispatch)
