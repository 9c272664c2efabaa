// `push; ret` jumps, `pop; jmp` returns, a pushed label is returned to, and a frame is skipped.
//@ build: gcc
//@ with: exercise.c
//@ counts: exact
#include "assembly.h"

ROUTINE(push_and_return)
    lea rax, [rip + 1f]
    push rax
    ret
1:  lea rax, [rdi + 1000]
    ret
END(push_and_return)

BEGIN(pop_and_jump)
    pop rdx
    lea rax, [rdi + 1001]
    jmp rdx
END(pop_and_jump)

ROUTINE(handmade_call)
    call pop_and_jump
    mov rdi, rax
    lea rax, [rip + 1f]
    push rax
    jmp pop_and_jump
1:  add rax, 1002
    ret
END(handmade_call)

BEGIN(may_skip_its_caller)
    mov eax, edi
    test dil, 1
    jz 1f
    add rsp, 8
1:  ret
END(may_skip_its_caller)

ROUTINE(may_be_skipped)
    call may_skip_its_caller
    add rax, 1003
    ret
END(may_be_skipped)
