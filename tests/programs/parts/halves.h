// A function that has no procedure of its own.
static inline __attribute__((always_inline)) int half(int number) {
    return number / 2;
}
