// The unwinder stops at the first call site that fits, and never sees that the next is out of order.
//@ build: g++ -O2
//@ skipped: guarded guarded_pads
//@ entered: raise_it=3
#include "hazard.h"

extern "C" APART void raise_it() { throw 1; }
extern "C" void guarded();
int cleanups;

asm(R"(
    .text
    .type guarded, @function
guarded:
    .cfi_startproc
    .cfi_personality 0x9b, DW.ref.__gxx_personality_v0
    .cfi_lsda 0x1b, 4f
    push %rbx
    .cfi_def_cfa_offset 16
1:  call raise_it
2:  pop %rbx
    .cfi_def_cfa_offset 8
    ret
    .cfi_endproc
    .size guarded, . - guarded

    .type guarded_pads, @function
guarded_pads:
    .cfi_startproc
    .cfi_def_cfa_offset 16
    nop
3:  incl cleanups(%rip)
    mov %rax, %rdi
    call _Unwind_Resume@PLT
    .cfi_endproc
    .size guarded_pads, . - guarded_pads

    .section .gcc_except_table, "a"
4:  .byte 0x1b
    .long guarded_pads - .
    .byte 0xff, 1, 8
    .uleb128 1b - guarded, 2b - 1b, 3b - guarded_pads, 0
    .uleb128 0, 1, 0, 0
    .text
)");

int main() {
    for (int n = 0; n < 3; n++) {
        try {
            guarded();
        } catch (int) {
            printf("%d\n", cleanups);
        }
    }
}
