#include "api.h"

extern "C" EXPORTED int pick(int choice, int x) {
    switch (choice) {
    case 0: return x + 3;
    case 1: return x * 7;
    case 2: return x ^ 85;
    case 3: return x << 2;
    case 4: return x / 3;
    case 5: throw 'c';
    default: throw choice;
    }
}
