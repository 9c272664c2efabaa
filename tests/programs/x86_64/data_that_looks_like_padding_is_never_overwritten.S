// Each short procedure could only get its jump by taking the constants that follow it.
//@ build: gcc
//@ with: exercise.c
//@ counts: exact
//@ entered: read_all=20
#include "assembly.h"

.macro short_then_data name, filler
    EXERCISE(\name)
    BEGIN(\name)
    mov eax, edi
    ret
    END(\name)
.L\name: .fill 13, 1, \filler
.endm

    short_then_data before_nops, 0x90
    short_then_data before_traps, 0xcc
    short_then_data before_zeros, 0

// The data starts within five bytes of this entry.
ROUTINE(jumps_over_data)
    jmp 1f
.Lskipped: .quad 0x9090909090909090
1:  mov eax, edi
    ret
END(jumps_over_data)

ROUTINE(read_all)
    mov rax, [rip + .Lbefore_nops]
    add rax, [rip + .Lbefore_traps]
    add rax, [rip + .Lbefore_zeros]
    xor rax, [rip + .Lskipped]
    ret
END(read_all)
