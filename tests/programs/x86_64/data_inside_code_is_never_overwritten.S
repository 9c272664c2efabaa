// Constants that decode as plausible code: inside a procedure, after one, and before an entry.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: inside=20 after=20 before=20 after_a_fatal_call=20
#include "assembly.h"

#define PLAUSIBLE .byte 0x55, 0x48, 0x89, 0xe5, 0xe8, 0, 0, 0, 0, 0x5d, 0xc3, 0xeb, 0xf3, 0x90, 0x90, 0x0f
#define LOAD(label) lea rax, [rip + label]; and edi, 15; movzx eax, byte ptr [rax + rdi]

ROUTINE(inside)
    LOAD(1f)
    jmp 2f
1:  PLAUSIBLE
2:  ret
END(inside)

ROUTINE(after)
    LOAD(1f)
    ret
END(after)
1:  PLAUSIBLE

2:  PLAUSIBLE
ROUTINE(before)
    LOAD(2b)
    ret
END(before)

ROUTINE(after_a_fatal_call)
    test rdi, rdi
    js 2f
    LOAD(1f)
    ret
2:  call abort@PLT
1:  PLAUSIBLE
END(after_a_fatal_call)
