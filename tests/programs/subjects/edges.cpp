// A switch and a handler, whose edges no ordinary jump makes. 10 jumps go through the table, and 4 exceptions land.
#include <cstdio>

static volatile int sum;

__attribute__((noipa)) void may_throw(int value) {
    if (value % 3 == 0) throw value;
}

extern "C" __attribute__((noipa)) void choose(unsigned value) {
    switch (value) {
    case 0: sum += 3; break;
    case 1: sum *= 5; break;
    case 2: sum ^= 7; break;
    case 3: sum -= 11; break;
    case 4: sum <<= 1; break;
    case 5: sum |= 64; break;
    case 6: sum /= 3; break;
    case 7: sum = ~sum; break;
    case 8: sum >>= 2; break;
    case 9: sum &= 0x3f5; break;
    }
}

extern "C" __attribute__((noipa)) void survive(int value) {
    try {
        may_throw(value);
        may_throw(value * 3 + 1);
    } catch (int thrown) {
        sum += thrown;
    }
}

int main() {
    for (int value = 0; value < 12; value++) choose(value), survive(value), std::printf("%d\n", sum);
}
