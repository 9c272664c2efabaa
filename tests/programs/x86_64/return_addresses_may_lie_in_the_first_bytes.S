// The call is two bytes long, so it returns to where the entry's jump would be.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: calls_at_once=20 callee=20
#include "assembly.h"

BEGIN(calls_at_once)
    call rsi
    add rax, 1000
    ret
END(calls_at_once)

BEGIN(callee)
    lea rax, [rdi + 1001]
    ret
END(callee)

ROUTINE(outer)
    lea rsi, [rip + callee]
    lea rax, [rip + calls_at_once]
    jmp rax
END(outer)
