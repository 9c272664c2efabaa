// Called through pointers and packed tight. Padding makes room, and a jump may share a byte with the next.
//@ build: gcc
//@ with: exercise.c
//@ counts: exact
//@ entered: one_byte=20 padded=20 roomy=20
#include "assembly.h"

ROUTINE(roomy)
    mov eax, edi
    call [rip + pointer]
    ret
END(roomy)

BEGIN(one_byte); ret; END(one_byte)
ROUTINE(three_bytes); mov eax, edi; ret; END(three_bytes)
ROUTINE(two_bytes); jmp three_bytes; END(two_bytes)
ROUTINE(four_bytes); lea eax, [rdi + 1]; ret; END(four_bytes)
ROUTINE(five_bytes); lea rax, [rdi + 2]; ret; END(five_bytes)

    .balign 16
ROUTINE(padded); xor eax, eax; ret; END(padded)
    .balign 16
ROUTINE(last); lea rax, [rdi + 1000]; ret; END(last)

    .data
pointer: .quad one_byte
