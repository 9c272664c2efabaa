// The C library's own code moves too: its start-up, its ifunc resolvers and its assembly.
//@ build: gcc -O2 -static
//@ build: gcc -O2 -static-pie
//@ build: gcc -O2 -static-pie -Wl,-z,pack-relative-relocs
//@ build: clang-19 -O2 -static -fuse-ld=lld
//@ build[aarch64]: gcc -O2 -static
//@ entered: main=1 dense=300 threaded=300 on_signal=4 qsort=1 exit=1
//@ moved: __libc_start_main malloc
#include "control_flow_is_counted_exactly.c"
