// The switch returns on another stack, and the coroutine is still suspended at the exit.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: next=20 switch_stacks=40 generator=1
#include "assembly.h"

BEGIN(switch_stacks)
    xchg rsp, [rip + other_stack]
    ret
END(switch_stacks)

BEGIN(generator)
1:  lea rax, [rdi + 1000]
    call switch_stacks
    test dil, 2
    jz 1b
    imul rax, rdi, 1001
    call switch_stacks
    jmp 1b
END(generator)

ROUTINE(next)
    call switch_stacks
    inc rax
    ret
END(next)

    .data
other_stack: .quad stack_top
    .skip 4096
stack_top: .quad generator
