// A descriptor call clobbers only rax, so a probe near one has no scratch register to count on.
//@ build: gcc -O2 -fPIC -mtls-dialect=gnu2
//@ library: thread_locals.c -mtls-dialect=gnu2
//@ counts: complete
//@ entered: own_locals=12 library_locals=12
#include "../portable/thread_local_sequences_keep_working.c"
