// AArch64 assembly that makes every scratch register live, so that a probe has none to borrow.
#include "assembly.h"

// Gives x1 to x18 values that depend on x0.
.macro fill_registers
    .irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18
    add x\n, x0, \n * 7
    .endr
.endm

// Folds x1 to x18 and the four flags into x0.
.macro fold_registers
    .irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18
    eor x0, x\n, x0, ror 7
    .endr
    mrs x1, nzcv
    add x0, x0, x1
.endm

#define ENTER stp x29, x30, [sp, -16]!; .cfi_def_cfa_offset 16; .cfi_offset 29, -16; .cfi_offset 30, -8; mov x29, sp
#define LEAVE ldp x29, x30, [sp], 16; .cfi_restore 29; .cfi_restore 30; .cfi_def_cfa_offset 0
