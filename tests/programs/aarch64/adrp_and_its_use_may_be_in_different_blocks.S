// A page alone names nothing: it is shared, chosen between, and kept across calls.
//@ build: gcc
//@ build: gcc -no-pie
//@ build: clang-19 -fuse-ld=lld
//@ with: exercise.c
//@ counts: complete
//@ entered: one_page_two_uses=20 two_pages_one_use=20 kept_across_a_call=20 only_by_pointer=30
#include "registers.h"

ROUTINE(one_page_two_uses)
    adrp x1, first
    tbz x0, 0, 1f
    ldr x2, [x1, :lo12:first]
    b 2f
1:  add x1, x1, :lo12:second
    ldr x2, [x1]
2:  add x0, x0, x2
    ret
END(one_page_two_uses)

ROUTINE(two_pages_one_use)
    adrp x1, first
    tbz x0, 1, 1f
    adrp x1, a_page_later
1:  ldr x2, [x1, :lo12:first]
    add x0, x0, x2
    ret
END(two_pages_one_use)

ROUTINE(kept_across_a_call)
    ENTER
    adrp x9, only_by_pointer
    tbz x0, 0, 1f
    add x10, x9, :lo12:only_by_pointer
    blr x10
1:  add x9, x9, :lo12:only_by_pointer
    blr x9
    adrp x1, known
    ldr x1, [x1, :lo12:known]
    sub x1, x1, x9
    add x0, x0, x1
    LEAVE
    ret
END(kept_across_a_call)

BEGIN(only_by_pointer)
    add x0, x0, x0, lsl 4
    ret
END(only_by_pointer)

    .data
    .balign 4096
first: .quad 1000
second: .quad 2000
known: .quad only_by_pointer
    .balign 4096
a_page_later: .quad 3000
