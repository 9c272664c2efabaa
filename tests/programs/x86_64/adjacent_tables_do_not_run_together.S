// The masks allow more than each table holds. Read too far, the first one points inside instructions.
//@ build: gcc
//@ with: exercise.c
//@ counts: complete
//@ entered: two_tables=20
#include "assembly.h"

ROUTINE(two_tables)
    mov eax, edi
    xor edx, edx
    mov ecx, 3
    div ecx
    and edx, 7
    lea rsi, [rip + .Lfirst]
    movsxd rcx, dword ptr [rsi + rdx * 4]
    add rcx, rsi
    jmp rcx
1:  add rax, 1000
2:  imul rax, rax, 1001
3:  lea rsi, [rip + .Lsecond]
    movsxd rcx, dword ptr [rsi + rdx * 4]
    add rcx, rsi
    jmp rcx
4:  movabs rdi, 0x0102030405060708
    add rax, rdi
5:  movabs rdi, 0x1112131415161718
    xor rax, rdi
6:  add rax, [rip + .Lconstant]
    ret
END(two_tables)

    .section .rodata
.Lfirst: .long 1b - .Lfirst, 2b - .Lfirst, 3b - .Lfirst
.Lsecond: .long 6b - .Lsecond, 5b - .Lsecond, 4b - .Lsecond
.Lconstant: .quad 0x7fffffff00000001
