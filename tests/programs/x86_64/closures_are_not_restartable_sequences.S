// GHC's data has code pointers where a `struct rseq_cs` has them, among zeros and small numbers.
//@ build: gcc
//@ build: gcc -no-pie
//@ with: exercise.c
//@ entered: evaluate=20
#include "assembly.h"

ROUTINE(evaluate)
    lea rax, [rdi + 1000]
    imul rax, rax, 1001
1:  add rax, 1002
    imul rax, rax, 1003
2:  add rax, 1004
    ret
END(evaluate)

    .data
    .balign 32
    .quad 0, 1b, 3, 2b
