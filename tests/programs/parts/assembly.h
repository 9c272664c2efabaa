// What every test program in assembly needs.
#define BEGIN(name) .globl name; .type name, %function; name: .cfi_startproc
#define END(name) .cfi_endproc; .size name, . - name
// Has exercise.c call `long name(long)` through a pointer, with each of 1 to 20.
#define EXERCISE(name) .pushsection routines, "aw"; .balign 8; .quad name; .popsection
#define ROUTINE(name) EXERCISE(name); BEGIN(name)

    .section .note.GNU-stack, "", %progbits
    .text
#ifdef __x86_64__
    .intel_syntax noprefix
#endif
