// No count outside these pairs tells how often each way was taken, so `count` must leave them alone.
//@ build: gcc
//@ with: exercise.c
//@ counts: exact
#include "assembly.h"

#define ADDRESS adrp x1, cell; add x1, x1, :lo12:cell

ROUTINE(two_ways_to_the_store)
    ADDRESS
1:  ldxr w6, [x1]
    tbz x0, 0, 2f
    add w6, w6, 3
    b 3f
2:  add w6, w6, w0
3:  stxr w3, w6, [x1]
    cbnz w3, 1b
    mov x0, x6
    ret
END(two_ways_to_the_store)

ROUTINE(pair_of_words)
    ADDRESS
1:  ldaxp x8, x9, [x1]
    adds x8, x8, x0, lsl 61
    b.cc 2f
    add x9, x9, 1
2:  stlxp w3, x8, x9, [x1]
    cbnz w3, 1b
    add x0, x8, x9
    ret
END(pair_of_words)

    .bss
    .balign 16
cell: .zero 16
