// A large program, in which each of some procedures is reached or read in an odd way from far off.
#include "assembly.h"

.macro spacer
.rept 64
    .cfi_startproc
    .fill 1 << 10, 1, 0x90
    ret
    .cfi_endproc
.endr
.endm

// The label is within the bytes that a jump at the entry would take.
.macro with_early_label name
ROUTINE(\name)
    inc edi
.L\name:
    imul rax, rdi, 1000
    ret
END(\name)
    .fill 16, 1, 0xcc
    spacer
.endm

BEGIN(runs_on)
    inc edi
END(runs_on)
EXERCISE(runs_on)
    with_early_label run_into
    with_early_label examined
.Lbefore:
    spacer
    with_early_label summed
BEGIN(after)
    ret
END(after)
    with_early_label jumped_into
    with_early_label in_offsets
    with_early_label in_addresses

ROUTINE(caller)
    call run_into
    call examined
    call summed
    call jumped_into
    call in_offsets
    call in_addresses
    ret
END(caller)

ROUTINE(examiner)
    mov eax, [rip + examined]
    ret
END(examiner)

ROUTINE(summer)
    lea rsi, [rip + .Lbefore]
    lea rdx, [rip + after]
    xor eax, eax
1:  movzx ecx, byte ptr [rsi]
    add rax, rcx
    inc rsi
    cmp rsi, rdx
    jne 1b
    ret
END(summer)

ROUTINE(jumper)
    jmp .Ljumped_into
END(jumper)

ROUTINE(through_offsets)
    and edi, 1
    lea rdx, [rip + .Loffsets]
    movsxd rax, dword ptr [rdx + 4 * rdi]
    add rax, rdx
    jmp rax
.Lown_case:
    mov eax, 7
    ret
END(through_offsets)

ROUTINE(through_addresses)
    and edi, 1
    lea rdx, [rip + .Laddresses]
    jmp [rdx + 8 * rdi]
.Lother_case:
    mov eax, 9
    ret
END(through_addresses)

    .section .rodata
.Loffsets: .long .Lown_case - .Loffsets, .Lin_offsets - .Loffsets
    .section .data.rel.ro, "aw"
    .balign 8
.Laddresses: .quad .Lother_case, .Lin_addresses
