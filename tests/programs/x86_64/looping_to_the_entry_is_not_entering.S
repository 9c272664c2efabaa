// A branch target is the first byte, or inside the five that the jump takes.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: loop_at_entry=20 early_loop=20
#include "assembly.h"

ROUTINE(loop_at_entry)
1:  lea rax, [rdi + 1000]
    shr rdi, 1
    jnz 1b
    ret
END(loop_at_entry)

ROUTINE(early_loop)
    xor eax, eax
1:  add rax, rdi
    dec rdi
    jnz 1b
    ret
END(early_loop)
