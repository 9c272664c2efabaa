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
    with_early_label in_distances
    with_early_label beyond_an_end

ROUTINE(landed_in)
    inc edi
.Llanded_in:
    mov eax, 42
    ret
END(landed_in)
    .fill 16, 1, 0xcc
    spacer

ROUTINE(tail_caller)
    add rdi, 1000
    jmp run_into
END(tail_caller)
    spacer

ROUTINE(caller)
    call run_into
    call examined
    call summed
    call jumped_into
    call in_offsets
    call in_addresses
    call in_distances
    call beyond_an_end
    call landed_in
    call tail_caller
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

ROUTINE(through_distances)
    and edi, 1
    lea rdx, [rip + .Ldistances]
    lea rcx, [rip + through_distances]
    movsxd rax, dword ptr [rdx + 4 * rdi]
    add rax, rcx
    jmp rax
.Lnear_case:
    mov eax, 11
    ret
END(through_distances)

ROUTINE(cut_short)
    test edi, edi
    js cut_short
END(cut_short)
    jmp .Lbeyond_an_end

ROUTINE(with_distant_pad)
    .cfi_personality 0x1b, personality
    .cfi_lsda 0x1b, .Lexceptions
    call unwind
.Lunwound:
    ret
END(with_distant_pad)

BEGIN(personality)
    jmp __gcc_personality_v0@PLT
END(personality)

BEGIN(unwind)
    lea rdi, [rip + .Lexception]
    lea rsi, [rip + never_stop]
    call _Unwind_ForcedUnwind@PLT
    ud2
END(unwind)

BEGIN(never_stop)
    xor eax, eax
    ret
END(never_stop)

    .bss
    .balign 16
.Lexception: .zero 32
    .section .gcc_except_table, "a"
.Lexceptions:
    // Where landing pads count from, no types, and one call site.
    .byte 0x1b
    .long landed_in - .
    .byte 0xff, 1, 4
    .uleb128 0, .Lunwound - with_distant_pad, .Llanded_in - landed_in, 0
    .section .rodata
.Ldistances: .long .Lnear_case - through_distances, .Lin_distances - through_distances
.Loffsets: .long .Lown_case - .Loffsets, .Lin_offsets - .Loffsets
    .section .data.rel.ro, "aw"
    .balign 8
.Laddresses: .quad .Lother_case, .Lin_addresses
