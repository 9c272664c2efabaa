static volatile int base;

__attribute__((constructor, noinline)) void prepare(void) { base = 10; }

int helper(int number) { return base + number; }
