// Each flag is live across blocks, loops, calls, returns and tables, and past partial writers.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: all_flags=20 carry_chain=20 through_calls=20 partial_writers=20 through_a_table=20 backwards=20
#include "assembly.h"

// A branch that reads no flag, and is taken for some arguments.
#define SPLIT jrcxz 8f; lea rdx, [rdx + 1]; 8:
#define PREPARE mov ecx, edi; and ecx, 1; xor edx, edx

ROUTINE(all_flags)
    PREPARE
    imul eax, edi, 0x1d
    add al, 0x6b
    SPLIT
    SPLIT
    pushfq
    pop rax
    and eax, 0x8d5
    ret
END(all_flags)

ROUTINE(carry_chain)
    mov eax, 1
    cmp rdi, 9
    jl 1f
    jz 2f
    seto al
    setp ah
    jmp 2f
1:  adc rax, 40
2:  mov rcx, rdi
    stc
3:  adc rax, -3
    dec rcx
    jnz 3b
    ret
END(carry_chain)

BEGIN(takes_and_returns_carry)
    SPLIT
    cmc
    SPLIT
    ret
END(takes_and_returns_carry)

ROUTINE(through_calls)
    PREPARE
    cmp edi, 7
    call takes_and_returns_carry
    SPLIT
    sbb rax, rax
    ret
END(through_calls)

// `inc` keeps the carry, and a shift or a repeat by zero keeps everything.
ROUTINE(partial_writers)
    PREPARE
    xor eax, eax
    cmp edi, 12
    SPLIT
    inc edx
    SPLIT
    shl edx, cl
    SPLIT
    mov ecx, 0
    repe cmpsb
    adc eax, edx
    ret
END(partial_writers)

ROUTINE(through_a_table)
    mov eax, edi
    and edi, 1
    lea rdx, [rip + 9f]
    movsxd rcx, dword ptr [rdx + rdi * 4]
    add rcx, rdx
    cmp eax, 10
    jmp rcx
1:  lea rax, [rax + 1000]
2:  adc rax, 1001
    ret
END(through_a_table)
    .section .rodata
9:  .long 1b - 9b, 2b - 9b
    .text

ROUTINE(backwards)
    PREPARE
    lea rsi, [rsp - 8]
    std
    SPLIT
    lodsb
    cld
    mov rax, rsp
    sub rax, rsi
    ret
END(backwards)
