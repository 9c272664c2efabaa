// A plug-in of `dynasty.c`. Its two builds have the same layout, and other instructions at the same addresses.
#ifdef OTHER
int work(int n) { return n > 3 ? n + 15 : n * n; }
#else
int work(int n) { return n & 1 ? n * 3 + 1 : n / 2; }
#endif
