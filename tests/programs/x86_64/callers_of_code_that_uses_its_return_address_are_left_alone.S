// Arguments follow the call, or a thunk hands the return address back as a base for data.
//@ build: gcc
//@ with: exercise.c
//@ counts: exact
//@ skipped: inline_argument uses_thunk calls_over_data
//@ entered: bystander=20
#include "assembly.h"

BEGIN(add_next_word)
    pop rdx
    mov eax, [rdx]
    add rax, rdi
    add rdx, 4
    push rdx
    ret
END(add_next_word)

ROUTINE(inline_argument)
    call add_next_word
    .long 0x90c3c031
    inc rax
    ret
END(inline_argument)

BEGIN(get_pc)
    mov rax, [rsp]
    ret
END(get_pc)

ROUTINE(uses_thunk)
    call get_pc
1:  mov eax, [rax + (2f - 1b)]
    add rax, rdi
    ret
2:  .long 123456
END(uses_thunk)

ROUTINE(calls_over_data)
    call 1f
    .ascii "some text, inline"
1:  pop rax
    and edi, 15
    movzx eax, byte ptr [rax + rdi]
    ret
END(calls_over_data)

ROUTINE(bystander)
    lea rax, [rdi + 1000]
    ret
END(bystander)
