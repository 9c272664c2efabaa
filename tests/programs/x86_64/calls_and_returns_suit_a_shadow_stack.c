// Few machines enforce CET, so a handler does: returns match calls, and indirect targets are marked.
//@ build: gcc -O2 -fcf-protection=full
//@ build: clang-19 -O2 -fcf-protection=full -fuse-ld=lld
//@ moved: varied_work by_pointer leaf
#include <string.h>

#include "single_step.h"

enum kind { PLAIN, CALL = 1, RETURN = 2, TRACKED = 4 };

static greg_t shadow[64];
static int depth, returns, landings, faults, previous;

static int kind_of(const unsigned char *code) {
    int tracked = TRACKED;
    for (; *code == 0x3e || *code == 0xf2 || *code == 0xf3 || *code >> 4 == 4; code++)
        if (*code == 0x3e) tracked = 0;
    int operation = code[1] >> 3 & 7;
    if (*code == 0xff && operation == 2) return CALL | tracked;
    if (*code == 0xff && operation == 4) return tracked;
    return *code == 0xe8 ? CALL : *code == 0xc3 ? RETURN : PLAIN;
}

static void on_step(const greg_t *registers) {
    const unsigned char *code = (void *)registers[REG_RIP];
    if (previous & CALL) shadow[depth++] = *(greg_t *)registers[REG_RSP];
    if (previous & RETURN) returns++, faults += depth == 0 || shadow[--depth] != registers[REG_RIP];
    if (previous & TRACKED) landings++, faults += code[0] != 0xf3 || code[1] != 0x0f || code[2] != 0x1e;
    previous = stepping ? kind_of(code) : PLAIN;
}

int main(void) {
    printf("%ld\n", step_through(varied_work, 30));
    CHECK(returns > 10 && landings > 3);
    CHECK(faults == 0 && depth == 0);
}
