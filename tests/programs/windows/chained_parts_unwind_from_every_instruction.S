// MSVC saves a register only where it is needed, and puts rare code apart. Each such part is chained to the first.
//@ build: msvc
//@ with: exercise.c
//@ counts: exact
//@ entered: subject=12 twice=14
//@ moved: subject.cold
    .intel_syntax noprefix
    .globl subject, twice
    .def subject; .type 32; .endef
    .def twice; .type 32; .endef

    .p2align 4, 0xcc
subject:
    // It leaves before its prologue, by the `ret` of its epilogue.
    mov eax, ecx
    test ecx, ecx
    jz .Lreturn
    mov [rsp + 8], rbx
    push rdi
.Lpushed:
    sub rsp, 48
.Lallocated:
    mov ebx, ecx
    xor edi, edi
    test cl, 1
    jz .Ljoin
.Lsaving:
    mov [rsp + 72], rsi
.Lsaved_one:
    movaps [rsp + 32], xmm6
.Lsaved_both:
    mov esi, 3
    pxor xmm6, xmm6
1:  // The flags and rax are both live here, so a counter needs the stack.
    mov eax, esi
    cmp esi, 2
    jb 2f
    ja 2f
    call twice
2:  add edi, eax
    dec esi
    jnz 1b
    movaps xmm6, [rsp + 32]
    mov rsi, [rsp + 72]
.Ljoin:
    cmp ebx, 3
    ja .Lcold
.Lback:
    lea eax, [rbx + rdi]
    mov rbx, [rsp + 64]
    add rsp, 48
    pop rdi
.Lreturn:
    ret
.Lend:

    .p2align 4, 0xcc
twice:
    add eax, eax
    ret

    .p2align 4, 0xcc
.Lcold:
    mov eax, ebx
    call twice
    add edi, eax
    jmp .Lback
.Lcold_end:

    .section .xdata, "dr"
    .p2align 2
.Lfirst:
    .byte 1, .Lallocated - subject, 4, 0
    .byte .Lallocated - subject, 0x34, 8, 0, .Lallocated - subject, 0x52, .Lpushed - subject, 0x70
.Lwith_saves:
    .byte 0x21, .Lsaved_both - .Lsaving, 4, 0
    .byte .Lsaved_both - .Lsaving, 0x68, 2, 0, .Lsaved_one - .Lsaving, 0x64, 9, 0
    .rva subject, .Lsaving, .Lfirst
.Lplain:
    .byte 0x21, 0, 0, 0
    .rva subject, .Lsaving, .Lfirst

    .section .pdata, "dr"
    .rva subject, .Lsaving, .Lfirst
    .rva .Lsaving, .Ljoin, .Lwith_saves
    .rva .Ljoin, .Lend, .Lplain
    .rva .Lcold, .Lcold_end, .Lplain
