// What programs need that forgive the faults of their own loads.
#pragma once
#include <signal.h>
#include <stdint.h>
#include <ucontext.h>

#include "hazard.h"

#ifdef __x86_64__
#define PROGRAM_COUNTER gregs[REG_RIP]
#define CLEAR "xor %eax, %eax; xor %ecx, %ecx; xor %edx, %edx\n"
#define LOAD "mov (%rdi), %rax\n"
#define FAIL "mov $-1, %rax\n"
#else
#define PROGRAM_COUNTER pc
#define CLEAR "mov x1, 0\n"
#define LOAD "ldr x0, [x0]\n"
#define FAIL "mov x0, -1\n"
#endif
#define FUNCTION(name, code) \
    ".p2align 4; .type " #name ", %function\n" #name ": .cfi_startproc\n" code ".cfi_endproc; .size " #name ", . - " #name "\n"

#define HIDDEN __attribute__((visibility("hidden")))
