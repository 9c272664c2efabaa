// A linker can fold `one` and `two` into one procedure. Only `two` runs.
static volatile int which = 2;

__attribute__((noinline)) int one(int n) { return n * 7 + 3; }
__attribute__((noinline)) int two(int n) { return n * 7 + 3; }

int main(void) { return which == 1 ? one(which) + 1 : two(which) - 17; }
