// The load configuration that Microsoft's C library supplies. The linker defines the symbols of the tables.
    .text
check:
    ret
dispatch:
    jmp *%rax

    .section .rdata, "dr"
    .p2align 3
    .globl _load_config_used, __guard_check_icall_fptr, __guard_dispatch_icall_fptr
__guard_check_icall_fptr:
    .quad check
__guard_dispatch_icall_fptr:
    .quad dispatch
_load_config_used:
    .long 320
    .fill 108
    .quad __guard_check_icall_fptr, __guard_dispatch_icall_fptr, __guard_fids_table, __guard_fids_count
    .long __guard_flags
    .fill 12
    .quad __guard_iat_table, __guard_iat_count, __guard_longjmp_table, __guard_longjmp_count
    .fill 72
    .quad continuations, 1
    .fill 40
// Clang does not list `__except` blocks, so this stands in for their table.
continuations:
    .rva check
