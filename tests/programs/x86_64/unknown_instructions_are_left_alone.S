// Newer instructions wait behind a feature test. Their lengths, and so what follows, are unknown.
//@ build: gcc
//@ with: exercise.c
//@ counts: exact
//@ skipped: future
//@ entered: callee=20
#include "assembly.h"

ROUTINE(future)
    cmp byte ptr [rip + has_feature], 0
    jz 1f
    .byte 0xd5, 0x58, 0x01, 0xc8  // add r16, rcx
1:  call callee
    inc rax
    ret
END(future)

BEGIN(callee)
    lea rax, [rdi + 1000]
    ret
END(callee)

    .lcomm has_feature, 1
