// `touch` reaches memory in many ways, each instruction once. Its stack is static, so every address is fixed.
        .intel_syntax noprefix
        .text
        .globl main
        .type main, @function
main:   push rbx
        mov rbx, rsp
        lea rsp, [rip + top]
        call touch
        mov rsp, rbx
        pop rbx
        xor eax, eax
        ret
        .size main, . - main

        .type touch, @function
touch:  push rbp
        mov rbp, rsp
        lea r8, [rip + middle]
        mov ecx, 3
        mov al, [r8 + 8 * rcx - 5]
        add word ptr [middle + 2 * rcx], 1
        movups [rip + middle + 3], xmm0
        movss xmm1, [r8]
        push qword ptr [rsp]
        push 1
        pop qword ptr [rsp]
        pushf
        popf
        xchg [r8], edx
        lock xadd [r8 + 16], rdx
        lock cmpxchg8b [r8 + 64]
        fld dword ptr [r8]
        fstp tbyte ptr [r8 + 32]
        prefetcht0 [r8]

        lea rsi, [r8 + 512]
        lea rdi, [r8 - 512]
        mov ecx, 5
        rep movsq
        std
        mov ecx, 7
        rep movsd
        mov ecx, 9
        rep stosb
        movsw
        cld

        mov r11, 1000
        bts [r8], r11
        mov eax, -333
        btr [r8 + 4], eax
        mov edi, 0x12345
        mov rsi, r8
        btc [rsi], di
        mov rax, -1
        bt [r8 + 8 * rax], rax
        bts dword ptr [r8], 17
        leave
        ret
        .size touch, . - touch

        .bss
        .balign 64
        .zero 8192
middle: .zero 1 << 17
top:    .zero 64
        .section .note.GNU-stack, "", @progbits
