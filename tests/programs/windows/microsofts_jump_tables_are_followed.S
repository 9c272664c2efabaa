// They follow their procedure in the code, and hold offsets from the image base. A sparse switch has a table of bytes
// as well.
//@ build: msvc
//@ with: exercise.c
//@ counts: exact
//@ entered: subject=12 sparse=12 dense=12
    .intel_syntax noprefix
    .globl subject, sparse, dense
    .def subject; .type 32; .endef

    .p2align 4, 0xcc
    .seh_proc subject
subject:
    push rbx
    .seh_pushreg rbx
    sub rsp, 32
    .seh_stackalloc 32
    .seh_endprologue
    mov ebx, ecx
    call [rip + pointers]
    mov ecx, ebx
    mov ebx, eax
    call sparse
    add eax, ebx
    add rsp, 32
    pop rbx
    ret
    .seh_endproc

// A leaf has no entry in .pdata, and only a pointer leads to this one.
    .p2align 4, 0xcc
dense:
    cmp ecx, 3
    ja 9f
    movsxd rax, ecx
    lea rdx, [rip + __ImageBase]
    mov ecx, [rdx + 4 * rax + .Ldense@IMGREL]
    add rcx, rdx
    jmp rcx
    .irp case, 0, 1, 2, 3
.Lcase\case:
    mov al, 10 * \case
    ret
    .endr
9:  xor eax, eax
    ret
    .p2align 2
.Ldense:
    .rva .Lcase3, .Lcase1, .Lcase2, .Lcase0

    .p2align 4, 0xcc
sparse:
    cmp ecx, 9
    ja .Ldefault
    lea rdx, [rip + __ImageBase]
    movsxd rax, ecx
    movzx eax, byte ptr [rdx + rax + .Lindexes@IMGREL]
    mov ecx, [rdx + 4 * rax + .Lsparse@IMGREL]
    add rcx, rdx
    jmp rcx
.Lone:
    mov eax, 100
    ret
.Ltwo:
    mov eax, 200
    ret
.Ldefault:
    mov eax, 900
    ret
    .p2align 2
.Lsparse:
    .rva .Lone, .Lapart, .Ltwo, .Ldefault
.Lindexes:
    .byte 0, 1, 0, 0, 3, 2, 3, 1, 2, 0

// With a profile, the linker puts rare cases elsewhere.
    .p2align 4, 0xcc
    .globl before_apart
    .def before_apart; .type 32; .endef
before_apart:
    ret
    .p2align 4, 0xcc
.Lapart:
    mov eax, 300
    ret

    .data
pointers:
    .quad dense
