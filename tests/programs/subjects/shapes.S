// Procedures whose blocks and edges are known.
#include "assembly.h"

// Code, 16 bytes of data, code.
ROUTINE(with_data)
    lea rax, [rip + 1f]
    and edi, 15
    jmp 2f
1:  .byte 0x55, 0x48, 0x89, 0xe5, 0xe8, 0, 0, 0, 0, 0x5d, 0xc3, 0xeb, 0xf3, 0x90, 0x90, 0x0f
2:  movzx eax, byte ptr [rax + rdi]
    ret
END(with_data)

// Four blocks, four edges.
ROUTINE(diamond)
    test dil, 1
    jz 1f
    mov eax, 1000
    jmp 2f
1:  mov eax, 1001
2:  ret
END(diamond)

// Has to be skipped, for its unknown instruction.
BEGIN(undecodable)
    mov eax, 1002
    .byte 0x0f, 0x04
    ret
END(undecodable)
