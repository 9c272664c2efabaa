// Finds a payload in its own file, as self-extracting archives do: from the file's end, after all that its headers
// describe, and at the offset that its argument states. The payload has 10,001 bytes, and then that size in 32 bits.
#include <stdio.h>
#include <stdlib.h>

enum { LARGEST = 1 << 24 };
static unsigned char *file;

static size_t number(size_t offset, int size) {
    return size ? file[offset] | number(offset + 1, size - 1) << 8 : 0;
}

#ifdef _WIN32
// As installers find it: after the last section, and any symbols with their names.
static size_t image_end(void) {
    size_t header = number(0x3c, 4), symbols = number(header + 12, 4), names = symbols + 18 * number(header + 16, 4);
    size_t last = header + 24 + number(header + 20, 2) + 40 * (number(header + 6, 2) - 1);
    return symbols ? names + number(names, 4) : number(last + 20, 4) + number(last + 16, 4);
}
#else
// As an AppImage finds it: after the section headers.
static size_t image_end(void) { return number(40, 8) + number(58, 2) * number(60, 2); }
#endif

int main(int argc, char **argv) {
    FILE *self = fopen(argv[0], "rb");
    if (!self || argc != 2 || !(file = malloc(LARGEST))) return 1;
    size_t end = fread(file, 1, LARGEST, self) - 4, size = number(end, 4);
    size_t starts[] = {end - size, image_end(), atol(argv[1])};
    for (int way = 0; way < 3; way++) {
        unsigned digest = 0;
        for (size_t index = 0; index < size; index++) digest = digest * 33 + file[starts[way] + index];
        printf("%x\n", digest);
    }
    return 0;
}
