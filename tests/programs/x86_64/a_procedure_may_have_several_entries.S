// One unwind entry covers all three. The last two are too close for a jump each.
//@ build: gcc
//@ with: exercise.c
//@ counts: exact
#include "assembly.h"

ROUTINE(first_entry)
    imul rdi, rdi, 1000
    EXERCISE(second_entry)
    .type second_entry, @function
second_entry:
    inc edi
    EXERCISE(.Lnameless_entry)
.Lnameless_entry:
    lea rax, [rdi + 1001]
    ret
END(first_entry)
