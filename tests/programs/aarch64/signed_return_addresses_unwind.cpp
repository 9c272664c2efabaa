// The unwinder must learn from the new tables where a return address is signed, and with which key.
//@ build: g++ -O2 -mbranch-protection=standard
//@ build: g++ -O2 -mbranch-protection=pac-ret+leaf+b-key -march=armv8.3-a
//@ build: clang++-19 -O2 -fuse-ld=lld -mbranch-protection=pac-ret+b-key
//@ cpu: max
//@ counts: complete
//@ entered: innermost=1 middle=1 outermost=1
#include "../portable/unwinding_passes_through_moved_code.cpp"
