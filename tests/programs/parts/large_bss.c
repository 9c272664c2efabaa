// New code goes above these zeros, where no AArch64 branch of the old code reaches it.
__attribute__((used)) static char zeros[200 << 20];
