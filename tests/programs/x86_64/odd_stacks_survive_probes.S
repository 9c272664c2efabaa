// A misaligned stack, one with 256 bytes above a guard page, and a stack pointer that holds a number.
//@ build: gcc
//@ with: exercise.c
//@ except: trace
//@ entered: misaligned=20 tiny=20 no_stack=20 branchy=40
#include "assembly.h"

BEGIN(branchy)
    mov rax, rdi
    cmp rdi, 9
    jz 1f
    not rax
1:  jc 2f
    lea rax, [rax + 5]
2:  adc rax, 1000
    ret
END(branchy)

ROUTINE(misaligned)
    sub rsp, 3
    call branchy
    add rsp, 3
    ret
END(misaligned)

ROUTINE(tiny)
    push rdi
    lea rdi, [rip + guard]
    mov esi, 4096
    xor edx, edx
    call mprotect@PLT
    pop rdi
    mov rsi, rsp
    lea rsp, [rip + guard + 4096 + 256]
    call branchy
    mov rsp, rsi
    ret
END(tiny)

ROUTINE(no_stack)
    mov rsi, rsp
    mov rsp, rdi
1:  test dil, 1
    jz 2f
    add rsp, rdi
2:  sub rdi, 1
    jnz 1b
    mov rax, rsp
    mov rsp, rsi
    ret
END(no_stack)

    .bss
    .balign 4096
guard: .skip 8192
