// Paths through calls that only seem to return, such as `error(1, …)`, bring other values to the table's register.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: dispatch=20
#include "assembly.h"

.macro never_taken setting:vararg
    cmp rdi, 1000 + \@
    jne 9f
    \setting
    jmp 5f
9:
.endm

ROUTINE(dispatch)
    lea rsi, [rip + .Ltable]
    never_taken lea rsi, [rip + .Lone]
    never_taken lea rsi, [rip + .Ltwo]
    never_taken mov rsi, [rdi]
    cmp rdi, 10
    ja 5f
    never_taken lea rsi, [rip + .Lthree]
    never_taken lea rsi, [rip + .Lfour]
    jmp 5f
5:  mov rax, rdi
    and edi, 3
    cmp edi, 2
    ja 4f
    movsxd rcx, dword ptr [rsi + rdi * 4]
    add rcx, rsi
    jmp rcx
1:  add rax, 1000
2:  imul rax, rax, 1001
3:  xor rax, 1002
4:  ret
END(dispatch)

    .section .rodata
.Lone: .asciz "the first message"
.Ltwo: .asciz "the second message"
.Lthree: .asciz "the third message"
.Lfour: .asciz "the fourth message"
    .balign 4
.Ltable: .long 3b - .Ltable, 1b - .Ltable, 2b - .Ltable
