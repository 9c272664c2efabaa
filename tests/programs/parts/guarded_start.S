// Debian 12's start files have no landing pads. With this instead, a program can ask for BTI.
#include "assembly.h"

BEGIN(_start)
    .cfi_undefined x30
    bti c
    mov x29, 0
    mov x30, 0
    mov x5, x0
    ldr x1, [sp]
    add x2, sp, 8
    mov x6, sp
    adrp x0, main
    add x0, x0, :lo12:main
    mov x3, 0
    mov x4, 0
    bl __libc_start_main
    brk 0
END(_start)

// `atexit` wants this from the start files.
    .data
    .balign 8
    .globl __dso_handle
    .hidden __dso_handle
__dso_handle: .quad __dso_handle
