// Blocks begin and end inside each pair, where no counter may go. A test in Rust reads the code.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: compare_and_swap=20 two_ways_to_the_store=20 two_stores=20 pair_of_words=20
#include "assembly.h"

#define ADDRESS adrp x1, cell; add x1, x1, :lo12:cell

ROUTINE(compare_and_swap)
    ADDRESS
    and x4, x0, 1
1:  ldaxr x2, [x1]
    cmp x2, x4
    b.ne 2f
    eor x5, x4, 1
    stlxr w3, x5, [x1]
    cbnz w3, 1b
    add x0, x0, 1000
2:  str xzr, [x1]
    add x0, x0, x2
    ret
END(compare_and_swap)

// No count outside the pair tells how often each way was taken.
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

ROUTINE(two_stores)
    ADDRESS
1:  ldaxrb w7, [x1]
    cmp x0, 15
    b.hi 3f
    tbz x0, 1, 2f
    stxrb w3, w0, [x1]
    cbnz w3, 1b
    b 4f
2:  stlxrb w3, wzr, [x1]
    cbnz w3, 1b
    b 4f
3:  clrex
4:  mov x0, x7
    ret
END(two_stores)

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
