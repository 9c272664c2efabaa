// Called through pointers and packed tight; one runs on into the next, and one loops to its entry.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: returns=40 jumps=20 first_half=20 second_half=40 loops=20
#include "assembly.h"

ROUTINE(returns); ret; END(returns)
ROUTINE(jumps); b returns; END(jumps)
ROUTINE(first_half); lsl x0, x0, 1; END(first_half)
ROUTINE(second_half); add x0, x0, 100; ret; END(second_half)

ROUTINE(loops)
1:  add x0, x0, x0, lsl 1
    tbz x0, 20, 1b
    ret
END(loops)
