// The same sequence twice: a real call in the library, and relaxed by the linker in the program.
//@ build: gcc
//@ with: exercise.c
//@ library: descriptor_call.S
//@ counts: complete
//@ entered: relaxed=20 in_library=20
#define NAME relaxed
#include "descriptor_call.S"

    EXERCISE(relaxed)
    EXERCISE(in_library)
