// Without PT_GNU_EH_FRAME, the unwinder knows only the table that start-up code registers.
//@ build: g++ -O2 -static
//@ build: g++ -O2 -static -Wl,--no-eh-frame-hdr
//@ build: g++ -O2 -static-pie
//@ build: g++ -O2 -static-libgcc -static-libstdc++
//@ build[aarch64]: g++ -O2 -static
//@ entered[symbols]: innermost=1 middle=1 outermost=1
#include "unwinding_passes_through_moved_code.cpp"
