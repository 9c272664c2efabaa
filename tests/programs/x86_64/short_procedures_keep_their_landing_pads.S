// `endbr64` takes four of the bytes, and must still come first where a pointer leads.
//@ build: gcc
//@ with: exercise.c
//@ counts: exact
//@ entered: marked=20
#include "assembly.h"

BEGIN(nothing); endbr64; ret; END(nothing)
ROUTINE(barely); endbr64; mov eax, edi; ret; END(barely)
ROUTINE(marked); endbr64; lea rax, [rdi + 1000]; ret; END(marked)

// Hides the pointers in writable data, so that this is not seen to read code.
ROUTINE(first_words)
    and edi, 1
    lea rax, [rip + pointers]
    mov rax, [rax + rdi * 8]
    mov [rip + hidden], rax
    call rax
    mov rax, [rip + hidden]
    mov eax, [rax]
    ret
END(first_words)

BEGIN(long_enough); endbr64; lea rax, [rdi + 1001]; ret; END(long_enough)

    .data
pointers: .quad nothing, long_enough
hidden: .quad 0
