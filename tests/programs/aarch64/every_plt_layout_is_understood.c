// Entries grow a landing pad or an authenticating instruction when the linker is asked to.
//@ build: gcc -O2 -Wl,-z,lazy
//@ build: gcc -O2 -fno-plt
//@ build: gcc -O2 -no-pie -fno-pie -Wl,-z,force-bti,-z,pac-plt
//@ build: clang-19 -O2 -fuse-ld=lld -Wl,-z,force-bti,-z,pac-plt,-z,now
//@ counts: complete
//@ entered: tail_call=3 leave=1
#include "../x86_64/every_plt_layout_is_understood.c"
