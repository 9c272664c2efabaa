// A large program, in which a table that is found from its page leads into a procedure far off.
#include "assembly.h"

ROUTINE(in_offsets)
    add x0, x0, 1
.Lin_offsets:
    add x0, x0, 2
    ret
END(in_offsets)

.rept 256
    .cfi_startproc
    .fill 256, 4, 0xd503201f
    ret
    .cfi_endproc
.endr

ROUTINE(caller)
    stp x29, x30, [sp, -16]!
    bl in_offsets
    ldp x29, x30, [sp], 16
    ret
END(caller)

ROUTINE(through_offsets)
    and x0, x0, 1
    adrp x1, .Loffsets
    add x1, x1, :lo12:.Loffsets
    ldrsw x2, [x1, x0, lsl 2]
    add x2, x1, x2
    br x2
.Lown_case:
    mov x0, 7
    ret
END(through_offsets)

    .section .rodata
    .balign 4
.Loffsets: .word .Lown_case - .Loffsets, .Lin_offsets - .Loffsets
