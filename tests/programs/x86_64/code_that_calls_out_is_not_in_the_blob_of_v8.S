// As in Chromium, the code around V8's built-ins has no unwind records either.
//@ build: gcc
//@ with: exercise.c
//@ skipped: Builtins_Add
//@ entered: leaf=20 before=20 after=20
#include "assembly.h"

.macro without_record name, code:vararg
EXERCISE(\name)
    .globl \name
    .type \name, @function
\name:
    push rdi
    \code
    pop rdi
    ret
    .size \name, . - \name
.endm

without_record leaf, imul rax, rdi, 1001
without_record before, call labs@PLT
without_record Builtins_Add, imul rax, rdi, 1002
    .fill 256 << 10, 1, 0xcc
without_record after, call labs@PLT

    .section .rodata
    .asciz "InterpreterEntryTrampoline"
