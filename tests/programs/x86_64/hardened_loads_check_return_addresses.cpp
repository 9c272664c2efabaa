// After each call, the code compares the return address that was used with its own, and poisons pointers if they differ.
// A jump through a table has its destination masked.
//@ build: clang++-19 -O2 -mspeculative-load-hardening
//@ build: clang++-19 -O1 -mspeculative-load-hardening -no-pie -fno-pie -fuse-ld=lld
//@ build: clang++-19 -O2 -mspeculative-load-hardening -mno-red-zone
//@ counts: exact
//@ entered: raise_it=60 clean_up=40 sort_out=40
#include "../portable/landing_pads_may_lie_in_other_parts.cpp"
