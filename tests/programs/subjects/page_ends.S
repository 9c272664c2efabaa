// The sequence of the Cortex-A53's erratum 843419, so often that some would come to lie at the end of a page.
#include "assembly.h"

.macro sequence
    adrp x1, word
    ldr x2, [sp]
    ldr x2, [x1, :lo12:word]
.endm

.macro small
ROUTINE(small\@)
    sequence
    sequence
    sequence
    add x0, x0, x2
    ret
END(small\@)
.endm

    .rept 1100
    small
    .endr

// No place suits this one.
ROUTINE(large)
    .rept 1100
    sequence
    .endr
    add x0, x0, x2
    ret
END(large)

    .data
    .balign 8
word: .quad 7
