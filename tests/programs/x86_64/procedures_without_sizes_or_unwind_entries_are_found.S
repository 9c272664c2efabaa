// Symbols of size zero, with no type, and with a size that covers a neighbour; and aliases.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: sizeless=20 helper=40 aliased=40
//@ entered[symbols]: typeless=20 greedy=20 covered=20
#include "assembly.h"

    EXERCISE(sizeless)
    .type sizeless, @function
sizeless:
    call helper
    test dil, 1
    jz 1f
    add rax, 1000
1:  ret

    EXERCISE(typeless)
    .globl typeless
typeless:
    call helper
    add rax, 1001
    ret

    .type helper, @function
helper:
    lea rax, [rdi + 1002]
    ret

    EXERCISE(greedy)
    .type greedy, @function
greedy:
    lea rax, [rdi + 1003]
    ret
ROUTINE(covered)
    lea rax, [rdi + 1004]
    ret
END(covered)
    .size greedy, . - greedy

    EXERCISE(alias)
    .weak alias
    .set alias, aliased
ROUTINE(aliased)
    lea rax, [rdi + 1005]
    ret
END(aliased)
