// The procedures of routines.c.
#include <stddef.h>
#include <stdint.h>

struct entry { int16_t small; uint8_t tiny; int64_t large; struct entry *next; };
uint32_t checksum(const uint8_t *bytes, size_t length);
int64_t arithmetic(int64_t a, int32_t b, int8_t c, uint16_t d, int64_t e, int64_t f, int64_t g, int64_t h, int64_t i);
uint64_t wide_multiply(uint64_t a, uint64_t b);
void sort(int32_t *values, int low, int high);
int64_t walk(const struct entry *entry);
int32_t interpret(const uint8_t *code, size_t length);
double polynomial(double x, float y, int terms);
size_t shout(char *to, const char *from);
