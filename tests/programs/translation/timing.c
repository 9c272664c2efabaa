// Calls one procedure of routines.c many times, on seeded inputs, and prints a digest of its results.
#include <stdio.h>
#include <string.h>

#include "routines.h"

#define COUNT 1024
#define REPEAT(name, times) if (!strcmp(arguments[1], name)) for (uint64_t i = 0, *r; r = words + i % COUNT, i < times; i++)

static uint64_t words[2 * COUNT];
static struct entry entries[COUNT];
static int32_t values[COUNT];
static char text[2 * COUNT], loud[2 * COUNT];

int main(int count, char **arguments) {
    uint64_t state = 88172645463325252u, digest = 0;
    for (int i = 0; i < 2 * COUNT; i++) {
        state ^= state << 13, state ^= state >> 7, state ^= state << 17;
        words[i] = state;
        text[i] = i % 128 == 127 ? 0 : 32 + state % 95;
        entries[i / 2] = (struct entry){state, state >> 16, state, i / 2 + 1 < COUNT ? &entries[i / 2 + 1] : NULL};
    }
    if (count != 2) return 2;
    REPEAT("checksum", 20000) digest += checksum((uint8_t *)r, 1000);
    REPEAT("arithmetic", 20000000) digest += arithmetic(r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7], r[8]);
    REPEAT("wide_multiply", 100000000) digest += wide_multiply(r[0], r[1]);
    REPEAT("sort", 4000) sort(memcpy(values, r, sizeof values), 0, COUNT - 1), digest += values[9];
    REPEAT("walk", 100000) digest += walk(entries + i % 16);
    REPEAT("interpret", 400000) digest += interpret((uint8_t *)r, 40);
    REPEAT("polynomial", 4000000) digest += (int64_t)polynomial(i % 100 / 37.0 - 1, (int8_t)*r, 20);
    REPEAT("shout", 2000000) digest += shout(loud, text + i % COUNT) + loud[0];
    printf("%lx\n", digest);
}
