// The addresses come from writable data, so they must stay valid, and they are a byte or two apart.
//@ build: gcc
//@ with: exercise.c
//@ counts: exact
#include "assembly.h"

ROUTINE(crowded_labels)
    mov eax, edi
    and edi, 3
    lea rdx, [rip + labels]
    mov rcx, [rdx + rdi * 8]
    mov [rsp - 8], rcx
    clc
    jmp [rsp - 8]
1:  stc
2:  adc eax, eax
3:  cdqe
4:  ret
END(crowded_labels)

ROUTINE(neighbour)
    lea rax, [rdi + 1000]
    ret
END(neighbour)

    .data
labels: .quad 1b, 2b, 3b, 4b
