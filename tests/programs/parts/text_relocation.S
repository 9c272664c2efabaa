// Code that the loader writes to.
#include "assembly.h"

BEGIN(relocated)
    movabs rax, offset value
    add rdi, [rax]
    mov rax, rdi
    ret
END(relocated)

BEGIN(not_relocated)
    lea rax, [rdi + 1000]
    ret
END(not_relocated)

    .data
value: .quad 42
