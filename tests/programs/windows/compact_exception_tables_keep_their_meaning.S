// Only Microsoft's compiler writes tables for __CxxFrameHandler4, so these are written by hand. The second build wraps
// the handler as /GS does, and the wrapper prints the word that follows the table's address.
//@ build: msvc
//@ build: msvc -DCOOKIE
//@ with: catcher.cpp
//@ entered: subject=8 catch_block=2 cleanup=3 may_throw=14
    .intel_syntax noprefix
#ifdef COOKIE
#define HANDLER __GSHandlerCheck_EH4
    .globl HANDLER
    .def HANDLER; .type 32; .endef
    .seh_proc HANDLER
HANDLER:
    .irp register, rcx, rdx, r8, r9
    push \register
    .seh_stackalloc 8
    .endr
    sub rsp, 40
    .seh_stackalloc 40
    .seh_endprologue
    mov rax, [r9 + 56]
    mov ecx, [rax + 4]
    call note_cookie
    add rsp, 40
    .irp register, r9, r8, rdx, rcx
    pop \register
    .endr
    jmp __CxxFrameHandler4
    .seh_endproc
#else
#define HANDLER __CxxFrameHandler4
#endif

#define FUNCTION(name) .p2align 4, 0xcc; .globl name; .def name; .type 32; .endef; name:
// Numbers below 128 take one byte, and are doubled.
#define SMALL(number) .byte 2 * (number)

// { Object a; try { result = may_throw(x); } catch (int e) { result = -may_throw(e + 101); } { Cleanup b; may_throw(x + 99); } }
FUNCTION(subject)
    .seh_proc subject
    .seh_handler HANDLER, @unwind, @except
    sub rsp, 72
    .seh_stackalloc 72
    .seh_endprologue
    mov [rsp + 32], ecx
.Ltry:
    call may_throw
    mov [rsp + 40], eax
.Lcontinue:
    mov ecx, [rsp + 32]
    add ecx, 99
    cmp ecx, 104
    jae .Ldone
.Lcleaned:
    call may_throw
    nop
.Ldone:
    mov eax, [rsp + 40]
    add rsp, 72
    ret
    .seh_handlerdata
    .rva .Lfunction
    .long 0x38
    .text
    .seh_endproc

FUNCTION(catch_block)
    .seh_proc catch_block
    .seh_handler HANDLER, @unwind, @except
    mov [rsp + 16], rdx
    push rbp
    .seh_pushreg rbp
    sub rsp, 32
    .seh_stackalloc 32
    .seh_endprologue
    mov rbp, rdx
    mov ecx, [rbp + 48]
    add ecx, 101
    call may_throw
    neg eax
    mov [rbp + 40], eax
    xor eax, eax
    add rsp, 32
    pop rbp
    ret
    .seh_handlerdata
    .rva .Lcatch_function
    .long 0x18
    .text
    .seh_endproc

FUNCTION(cleanup)
    lea rcx, [rdx + 40]
    jmp destroy

    .section .rdata, "dr"
// It has cleanups and tries.
.Lfunction:
    .byte 0x18
    .rva .Lcleanups, .Ltries, .Lstates
// Each state starts with 4 times the distance back to its parent, plus its kind.
.Lcleanups:
    SMALL(4)
    SMALL(4 * 1 + 1); .rva destroy; SMALL(32)
    SMALL(4 * 6)
    SMALL(4 * 7)
    SMALL(4 * 8 + 3); .rva cleanup
.Ltries:
    SMALL(1); SMALL(1); SMALL(1); SMALL(2)
    .rva .Lcatches
// It has a type, an object and one continuation.
.Lcatches:
    SMALL(1)
    .byte 0x16
    .rva "??_R0H@8"; SMALL(48); .rva catch_block; SMALL(.Lcontinue - subject)
// Distances, and states plus one.
.Lstates:
    SMALL(4)
    SMALL(.Ltry - subject); SMALL(2)
    SMALL(.Lcontinue - .Ltry); SMALL(1)
    SMALL(.Lcleaned - .Lcontinue); SMALL(4)
    SMALL(.Ldone - .Lcleaned); SMALL(1)
// It is a catch block, whose parent's frame is in its second argument's home.
.Lcatch_function:
    .byte 0x01
    .rva .Lno_states; SMALL(56)
.Lno_states:
    SMALL(0)
