// Runs each case on seeded random operands, and prints a digest of all that it leaves behind.
// With the name of a case, it prints each state instead.
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

// The generated assembly knows these offsets.
struct state {
    uint64_t general[4], pointers[2], compared[2], vectors[6];
    uint8_t conditions[16];
    uint64_t memory[24];
};

struct instruction { void (*run)(struct state *); int float_bits; const char *text; };
#include "cases.h"

static uint64_t seed;
static uint64_t draw(void) {
    seed ^= seed << 13, seed ^= seed >> 7, seed ^= seed << 17;
    return seed;
}

// Mostly near a power of two, where carries and overflows change.
static uint64_t integer(void) {
    static const int edges[] = {0, 7, 8, 15, 16, 31, 32, 63};
    uint64_t choice = draw(), edge = (1ull << edges[choice >> 8 & 7]) + (choice >> 16) % 3 - 1;
    switch (choice % 8) {
    case 0: case 1: return edge;
    case 2: return -edge;
    case 3: return draw() >> (choice >> 24 & 63);
    case 4: return draw() << 32 | (uint32_t)edge;
    default: return draw();
    }
}

static double number(void) {
    static const double edges[] = {0, 0.5, 1, 1.5, 2.5, 0.49999999999999994, 0.49999997, 0x1p23 + 1, 0x1p31, 0x1p31 - 0.5,
                                   0x1p32, 0x1p52 + 1, 0x1p63, 0x1.8p63, 0x1p64, 1e-42, 1e-310, 1e300, INFINITY, NAN};
    uint64_t choice = draw();
    double size = choice & 2 ? edges[(choice >> 8) % 20] : (double)(draw() >> (choice >> 8 & 63)) / 1024;
    return choice & 1 ? -size : size;
}

static uint64_t word(int float_bits) {
    union { double wide; float narrow[2]; uint64_t bits; } word = {.bits = integer()};
    if (float_bits == 64) word.wide = number();
    for (int i = 0; i < 2 && float_bits == 32; i++) word.narrow[i] = (float)number();
    return word.bits;
}

// The sign and the payload of a NaN are the processor's choice.
static void forget_nans(uint64_t *bits, int float_bits) {
    union { double wide; float narrow[2]; uint64_t bits; } word = {.bits = *bits};
    if (float_bits == 64 && isnan(word.wide)) word.wide = NAN;
    for (int i = 0; i < 2; i++)
        if (float_bits == 32 && isnan(word.narrow[i])) word.narrow[i] = NAN;
    *bits = word.bits;
}

int main(int count, char **arguments) {
    for (const struct instruction *next = cases; next->run; next++) {
        if (count > 1 && strcmp(arguments[1], next->text)) continue;
        uint64_t digest = 0;
        seed = 88172645463325252u;
        for (int round = 0; round < 200; round++) {
            _Alignas(64) struct state state = {0};
            for (int i = 0; i < 4; i++) state.general[i] = i && draw() % 8 == 0 ? state.general[i - 1] : integer();
            state.compared[0] = integer();
            state.compared[1] = draw() % 4 ? integer() : state.compared[0];
            for (int i = 0; i < 6; i++) state.vectors[i] = i > 1 && draw() % 8 == 0 ? state.vectors[i - 2] : word(next->float_bits);
            for (int i = 0; i < 24; i++) state.memory[i] = word(next->float_bits);
            state.pointers[0] = (uint64_t)&state.memory[8], state.pointers[1] = (uint64_t)&state.memory[16];
            next->run(&state);
            for (int i = 0; i < 2; i++) state.pointers[i] -= (uint64_t)state.memory;
            for (int i = 0; i < 6; i++) forget_nans(&state.vectors[i], next->float_bits);
            uint64_t words[sizeof state / 8];
            memcpy(words, &state, sizeof state);
            for (size_t i = 0; i < sizeof state / 8; i++) {
                digest = (digest ^ digest >> 29 ^ words[i]) * 0x9e3779b97f4a7c15u;
                if (count > 1) printf("%lx%c", words[i], i + 1 < sizeof state / 8 ? ' ' : '\n');
            }
        }
        printf("%016lx %s\n", digest, next->text);
    }
}
