// `touch` makes one of many accesses. With an argument, the program finds the bytes that each reaches by sliding it
// over the edges of a page until it stops faulting, and prints their address, their number and whether they are written.
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

#define PAGE 4096
#define START ((char *)0x10000000)
#define MIDDLE (START + PAGE / 2)
#define FURTHEST 256

// The base is x0, and x2 and w3 are indexes. It gives 0 if there is no such access.
long touch(char *base, long which);
__asm__(".macro case instruction:vararg\n subs x1, x1, 1\n b.pl 1f\n \\instruction\n mov x0, 1\n ret\n 1:\n .endm\n"
        ".text\n .type touch, %function\n touch: .cfi_startproc\n mov x2, 5\n mov w3, -3\n"
        "case ldr x4, [x0, 24]\n case ldrb w4, [x0, 7]\n case ldrsh x4, [x0, 6]\n case ldursw x4, [x0, -9]\n"
        "case strh w4, [x0, -2]!\n case str w4, [x0], 12\n case ldr x4, [x0, x2]\n case ldr x4, [x0, x2, lsl 3]\n"
        "case str w4, [x0, w3, sxtw 2]\n case ldrb w4, [x0, w2, uxtw]\n case ldr q0, [x0, x2, lsl 4]\n"
        "case ldtr x4, [x0, -8]\n case ldp x4, x5, [x0, -32]\n case stp w4, w5, [x0, 12]!\n case ldpsw x4, x5, [x0, 8]\n"
        "case ldp q0, q1, [x0], 64\n case stnp d0, d1, [x0, -16]\n case str b0, [x0, 3]\n case ldr h0, [x0, 10]\n"
        "case str q0, [x0, 32]\n case ld1 {v0.16b-v2.16b}, [x0]\n case st2 {v0.8b, v1.8b}, [x0], 16\n"
        "case ld4 {v0.4s-v3.4s}, [x0], x2\n case ld1 {v0.d}[1], [x0]\n case st3 {v0.h-v2.h}[3], [x0]\n"
        "case ld2r {v0.4s, v1.4s}, [x0]\n case ldar w4, [x0]\n case stlrb w4, [x0]\n case ldapr x4, [x0]\n"
        "case ldapursh x4, [x0, -6]\n case stlur w4, [x0, 20]\n case ldadd x4, x5, [x0]\n case swph w4, w5, [x0]\n"
        "case cas w4, w5, [x0]\n case casp x4, x5, x6, x7, [x0]\n"
        "mov x0, 0\n ret\n .cfi_endproc\n .size touch, . - touch");

static sigjmp_buf back;

static void on_fault(int number) { siglongjmp(back, 1); }

static int faults(char *base, long which) {
    if (sigsetjmp(back, 1)) return 1;
    touch(base, which);
    return 0;
}

int main(int count, char **words) {
    signal(SIGSEGV, on_fault), signal(SIGBUS, on_fault);
    mmap(START - PAGE, 3 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    mprotect(START, PAGE, PROT_READ | PROT_WRITE);
    for (long which = 0; touch(MIDDLE, which); which++) {
        if (count == 1) continue;
        char *lowest = START - FURTHEST, *highest = START + PAGE + FURTHEST;
        while (faults(lowest, which)) lowest++;
        while (faults(highest, which)) highest--;
        mprotect(START, PAGE, PROT_READ);
        printf("%lu %ld %d\n", (long)MIDDLE + (START - lowest), PAGE - (highest - lowest), faults(MIDDLE, which));
        mprotect(START, PAGE, PROT_READ | PROT_WRITE);
    }
}
