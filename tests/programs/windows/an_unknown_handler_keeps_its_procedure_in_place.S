// The handler's data is the address to resume at, which nothing else says.
//@ build: msvc
//@ skipped: main
//@ entered: handler=1
    .intel_syntax noprefix
    .globl main, handler
    .def handler; .type 32; .endef

    .seh_proc main
main:
    .seh_handler handler, @except
    sub rsp, 40
    .seh_stackalloc 40
    .seh_endprologue
    ud2
.Lresume:
    lea rcx, [rip + message]
    call printf
    xor eax, eax
    add rsp, 40
    ret
    .seh_handlerdata
    .rva .Lresume
    .text
    .seh_endproc

    .p2align 4, 0xcc
handler:
    mov rax, [r9 + 56]
    mov eax, [rax]
    add rax, [r9 + 8]
    mov [r8 + 0xf8], rax
    xor eax, eax
    ret

    .section .rdata, "dr"
message:
    .asciz "resumed\n"
