// Steps through work() with a simulated shadow stack, and fails if a return does not match it.
#include "single_step.h"

static const int NUMBERED[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                               REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
enum { DEEPEST = 256 };
static greg_t shadow[DEEPEST], *top = shadow + DEEPEST;
static int has_called, mismatches;

APART long work(long n) { return n * 1234 + 5; }

static void on_step(const greg_t *saved) {
    greg_t *registers = (greg_t *)saved, *stack = (greg_t *)registers[REG_RSP];
    if (has_called) *--top = *stack;
    has_called = 0;
    if (!stepping) return;
    const unsigned char *code = (void *)registers[REG_RIP];
    if (code[0] == 0xf3 && code[2] == 0x0f && (code[3] == 0x1e || code[3] == 0xae)) {
        greg_t *operand = &registers[NUMBERED[(code[1] & 1) << 3 | (code[4] & 7)]];
        int is_read = code[3] == 0x1e && code[4] >> 3 == 0x19, is_pop = code[3] == 0xae && code[4] >> 3 == 0x1d;
        if (is_read) *operand = (greg_t)top;
        if (is_pop) top += *operand;
        if (is_read || is_pop) registers[REG_RIP] += 5, code += 5;
    }
    code += code[0] >> 4 == 4;
    has_called = code[0] == 0xe8 || (code[0] == 0xff && (code[1] >> 3 & 7) == 2);
    if (code[0] == 0xc3) mismatches += top == shadow + DEEPEST || *top++ != *stack;
}

int main(void) { CHECK(step_through(work, 1) == 1239 && mismatches == 0); }
