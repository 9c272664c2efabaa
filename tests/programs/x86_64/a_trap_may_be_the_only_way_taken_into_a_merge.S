// Neither branch is taken, so only the handler's return leads to the last block.
//@ build: gcc
//@ with: exercise.c
//@ counts: exact
#include "assembly.h"

BEGIN(on_trap)
    ret
END(on_trap)

ROUTINE(trapping)
    push rdi
    mov edi, 5
    lea rsi, [rip + on_trap]
    call signal@PLT
    pop rax
    cmp eax, 100
    je 2f
    cmp eax, 200
    je 3f
    int3
1:  add eax, 5
    ret
2:  inc eax
    jmp 1b
3:  dec eax
    jmp 1b
END(trapping)
