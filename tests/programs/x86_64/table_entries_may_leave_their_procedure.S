// Entries lead to a cold part, to another procedure, and to one past the end, where a third starts.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: dispatch=20 neighbour=5 elsewhere=5
#include "assembly.h"

ROUTINE(dispatch)
    mov eax, edi
    and edi, 3
    lea rdx, [rip + .Ltable]
    movsxd rcx, dword ptr [rdx + rdi * 4]
    add rcx, rdx
    jmp rcx
1:  add rax, 1000
2:  ret
.Lend:
END(dispatch)

BEGIN(neighbour)
    imul rax, rax, 1001
    ret
END(neighbour)

BEGIN(elsewhere)
    xor rax, 1002
    ret
END(elsewhere)

    .section .text.unlikely, "ax"
BEGIN(dispatch.cold)
    ud2
3:  sub rax, 1003
    jmp 2b
END(dispatch.cold)

    .section .rodata
.Ltable: .long 1b - .Ltable, 3b - .Ltable, .Lend - .Ltable, elsewhere - .Ltable
