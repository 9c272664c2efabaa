// Finds a payload from the end of its own file, as self-extracting archives do.
#include "hazard.h"

int main(int argc, char **argv) {
    FILE *self = fopen(argv[0], "rb");
    unsigned size, digest = 0;
    CHECK(self && fseek(self, -4, SEEK_END) == 0 && fread(&size, 4, 1, self) == 1);
    CHECK(size > 0 && fseek(self, -4L - size, SEEK_END) == 0);
    while (size--) digest = digest * 33 + getc(self);
    printf("%x\n", digest);
}
