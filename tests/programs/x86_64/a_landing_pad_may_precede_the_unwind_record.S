// Intel's vector mathematics in the JDK begins each procedure so.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: late_record=20
#include "assembly.h"

EXERCISE(late_record)
    .p2align 4
    .globl late_record
    .type late_record, @function
late_record:
    endbr64
    .cfi_startproc
    push rbx
    .cfi_def_cfa_offset 16
    imul rax, rdi, 1001
    pop rbx
    .cfi_def_cfa_offset 8
    ret
END(late_record)
