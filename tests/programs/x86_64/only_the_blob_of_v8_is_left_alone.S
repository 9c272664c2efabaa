// V8's built-ins lie together, with no unwind records. Code elsewhere that has none is not theirs.
//@ build: gcc
//@ with: exercise.c
//@ skipped: Builtins_Add
//@ entered: before=20 handwritten=20
#include "assembly.h"

.macro without_record name
EXERCISE(\name)
    .globl \name
    .type \name, @function
\name:
    imul rax, rdi, 1001
    ret
    .size \name, . - \name
.endm

without_record handwritten

ROUTINE(before)
    imul rax, rdi, 1002
    ret
END(before)

without_record Builtins_Add
    .fill 256 << 10, 1, 0xcc

    .section .rodata
    .asciz "InterpreterEntryTrampoline"
