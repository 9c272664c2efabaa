// Commits the offence that argv[1] names, which only BTI or pointer authentication would notice.
#include <string.h>

#include "hazard.h"

// `forges` signs a pointer with one modifier and uses it with another. One try could pass by chance.
void without_a_pad(void), forges(void);
__asm__(".text; .globl without_a_pad, forges\n"
        ".type without_a_pad, %function; without_a_pad: nop; ret; .size without_a_pad, 8\n"
        ".type forges, %function; forges: bti c; mov x9, sp; mov x16, 8\n"
        "1: mov x17, x9; pacia1716; add x16, x16, 16; autia1716; ldr wzr, [x17]\n"
        "tbz x16, 8, 1b; ret; .size forges, . - forges");

int main(int argc, char **argv) {
    void (*volatile offence)(void) = strcmp(argv[1], "forge") ? without_a_pad : forges;
    // Tells a death by the offence from one at start-up.
    fprintf(stderr, "started\n");
    offence();
    puts("unnoticed");
}
