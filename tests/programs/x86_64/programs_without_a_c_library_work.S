// Nothing but code: no data segment, no unwind tables, and registers as the kernel left them.
//@ build: gcc -nostdlib -static
//@ build: gcc -nostdlib -static-pie
//@ build: gcc -nostdlib -static -Wl,-N,--build-id=none
//@ build: clang-19 -nostdlib -static -fuse-ld=lld
//@ entered: _start=1 print=3
#include "assembly.h"

    .globl _start
    .type _start, @function
_start:
    // rdx is a procedure to run at exit, or zero; the stack holds one argument, and is aligned.
    mov rbx, rsp
    and ebx, 15
    or rbx, rdx
    xor rbx, [rsp]
    .rept 3
    call print
    .endr
    xor edi, edi
    cmp rbx, 1
    setne dil
    mov eax, 231
    syscall
text: .ascii "hello\n"

    .type print, @function
print:
    mov eax, 1
    mov edi, 1
    lea rsi, [rip + text]
    mov edx, 6
    syscall
    ret
