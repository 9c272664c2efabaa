// Virtual calls, imports and landing pads, with new code beyond a branch's 128 MiB.
//@ build: g++ -O2
//@ with: large_bss.c
//@ counts: complete
//@ entered: innermost=1 middle=1 outermost=1
#include "../portable/unwinding_passes_through_moved_code.cpp"
