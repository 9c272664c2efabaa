// Calls procedures of zlib on seeded data, at every alignment.
#include <stdio.h>
#include <string.h>

unsigned long adler32(unsigned long sum, const unsigned char *bytes, unsigned length);
unsigned long crc32(unsigned long sum, const unsigned char *bytes, unsigned length);
unsigned long crc32_combine(unsigned long first, unsigned long second, long length);
int compress2(unsigned char *to, unsigned long *size, const unsigned char *from, unsigned long length, int level);
int uncompress(unsigned char *to, unsigned long *size, const unsigned char *from, unsigned long length);

static unsigned char text[100000], packed[110000], unpacked[100000];

int main(void) {
    unsigned long state = 88172645463325252u;
    for (size_t i = 0; i < sizeof text; i++) {
        state ^= state << 13, state ^= state >> 7, state ^= state << 17;
        text[i] = i > 300 && state % 8 ? text[i - 1 - i / 40 % 300] : 'a' + state / 8 % 26;
    }
    for (unsigned length = 0; length < 90000; length += 1 + length / 4) {
        const unsigned char *start = text + length % 17;
        printf("%u %lx %lx %lx\n", length, adler32(1, start, length), crc32(7, start, length), crc32_combine(state, length, length));
    }
    for (int level = 0; level <= 9; level += 3) {
        unsigned long size = sizeof packed, length = sizeof unpacked;
        int packing = compress2(packed, &size, text, sizeof text, level), unpacking = uncompress(unpacked, &length, packed, size);
        printf("%d %d %lu %lx %d\n", packing, unpacking, size, crc32(0, packed, size), memcmp(text, unpacked, sizeof text));
        packed[size / 2] ^= 0x55;
        printf("%d\n", uncompress(unpacked, &length, packed, size));
    }
}
